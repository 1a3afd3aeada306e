"""The workloads, sweeps and reports, through the real commands."""
