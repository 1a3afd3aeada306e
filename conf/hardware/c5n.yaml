# A cheap node without GPUs, for trying things: 2 vCPUs, and 3 Gbit that bursts to 25.
defaults:
  - auto
name: c5n
gpus: 0
line_rate: 25Gbit
instance_type: c5n.large
usd_per_hour: 0.108
efa_cards: 0
image: /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
