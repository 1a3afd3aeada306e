# @package _global_
# For any other text, add data.file=FILE. For the larger sizes, model=gpt_medium or model=gpt_large.
defaults:
  - override /model: gpt_small
  - override /data: shakespeare
data: {steps: 1000}
hardware: {cpu_batch_size: 2, cpu_eval_samples: 8}
