# Leaves any GPUs unused.
defaults:
  - auto
name: cpu
device: cpu
