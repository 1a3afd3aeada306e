# EC2's RDMA: nodes are launched with EFA cards, and the deploys install its software. It cannot be capped.
transport: rdma
efa: true
