# @package _global_
defaults:
  - override /model: vgg16
  - override /data: imagenet
data: {like: imagenet, batch_size: 32}  # These hold for data=synthetic too.
hardware: {cpu_batch_size: 2, cpu_eval_samples: 8}
