name: vgg16
lr: 0.02
