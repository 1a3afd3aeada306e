# @package _global_
defaults:
  - override /model: resnet101
  - override /data: cifar10
