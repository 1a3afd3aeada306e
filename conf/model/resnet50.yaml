name: resnet50
lr: 0.1
min_batch_size: 2  # On 32 x 32 images its last feature map is 1 x 1, and batch norm needs two values.
