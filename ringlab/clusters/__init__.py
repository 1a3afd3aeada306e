"""How to reach the nodes and start a supervisor on each. Clusters differ in nothing else."""
