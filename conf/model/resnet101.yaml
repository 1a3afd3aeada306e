name: resnet101
lr: 0.1
min_batch_size: 2
