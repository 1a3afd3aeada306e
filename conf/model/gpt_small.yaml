# 10,646,784 parameters for 65 characters, the position table aside.
name: gpt_small
architecture: gpt
layers: 6
heads: 6
width: 384
context: 256
optimizer: adamw
lr: 0.001
weight_decay: 0.1
batch_size: 64
