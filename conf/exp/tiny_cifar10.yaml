# @package _global_
defaults:
  - override /model: tiny_cnn
  - override /data: cifar10
