# The root of every config. `orchestrate --help` lists the choices; docs/configuration.md has every key.
defaults:
  - _self_
  - model: resnet50
  - data: cifar10
  - hardware: auto
  - network: auto
  - cluster: local
