"""Loads a kind of cluster by name."""

from ringlab.clusters.cluster import Cluster
from ringlab.plan import ClusterPlan


def load_cluster(plan: ClusterPlan) -> Cluster:
    # Imported late, so that a local run does not wait for Fabric.
    if plan.kind == "ssh":
        from ringlab.clusters.ssh import SshCluster

        return SshCluster(plan)
    from ringlab.clusters.local import LocalCluster

    return LocalCluster()
