# 302,106,624 parameters for 65 characters, the position table aside.
name: gpt_medium
architecture: gpt
layers: 24
heads: 16
width: 1024
context: 1024
optimizer: adamw
lr: 0.0003
weight_decay: 0.1
batch_size: 4
