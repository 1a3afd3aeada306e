# @package _global_
defaults:
  - override /model: vgg16
  - override /data: cifar10
