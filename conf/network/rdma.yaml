# Lets NCCL use EFA or InfiniBand. That traffic passes by tc, so it cannot be capped.
transport: rdma
