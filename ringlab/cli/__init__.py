"""The `orchestrate` command: one file for each subcommand, which parses and prints and does nothing else."""
