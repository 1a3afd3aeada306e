# EC2 p3dn.24xlarge: 8 V100s with 32 GB each, 96 vCPUs.
defaults:
  - auto
name: p3dn
gpus: 8
line_rate: 100Gbit
