name: tiny_cnn
lr: 0.1
