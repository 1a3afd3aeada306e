# @package _global_
defaults:
  - override /model: resnet50
  - override /data: cifar10
