# Nodes are the EC2 instances tagged ringlab:cluster=<name>. `orchestrate up` launches them.
kind: aws
hardware: p3dn
name: ringlab
region: null    # That of the AWS profile, else us-east-1.
lifetime: 4h    # After its launch, each node terminates itself.
spot: false
ssh_cidr: []    # Who may log in. Empty means this machine's address alone.
