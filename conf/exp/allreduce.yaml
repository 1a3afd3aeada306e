# @package _global_
# Times all-reduces of each size in allreduce.sizes.
payload: allreduce
