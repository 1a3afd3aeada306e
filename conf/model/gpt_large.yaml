# 707,965,440 parameters for 65 characters, the position table aside.
name: gpt_large
architecture: gpt
layers: 36
heads: 20
width: 1280
context: 1024
optimizer: adamw
lr: 0.00025
weight_decay: 0.1
batch_size: 2
