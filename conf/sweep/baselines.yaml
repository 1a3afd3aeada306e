# One GPU for each vision experiment: what scaling factors are taken against.
exp: [resnet50_cifar10, resnet101_cifar10, vgg16_cifar10, resnet50_imagenet, resnet101_imagenet, vgg16_imagenet]
nodes: 1
nproc: 1
train: {steps: 100, eval_samples: 0, save_model: false}
repeats: 3
