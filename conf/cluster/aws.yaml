# Nodes are the EC2 instances tagged ringlab:cluster=<name>. `orchestrate up` launches them.
kind: aws
hardware: p3dn
name: ringlab
region: null    # That of the AWS profile, else us-east-1.
lifetime: 4h    # Then each node stops itself. Its disk is kept, and billed, until `orchestrate down`.
spot: false
ssh_cidr: []    # Who may log in. Empty means this machine's address alone.
