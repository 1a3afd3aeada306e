# The grid of "Is Network the Bottleneck of Distributed Training?" (Zhang et al., NetAI 2020).
exp: [resnet50_cifar10, resnet101_cifar10, vgg16_cifar10, resnet50_imagenet, resnet101_imagenet, vgg16_imagenet]
nodes: [1, 2, 4, 8]
bw: [100Mbit, 1Gbit, 10Gbit, 25Gbit, 40Gbit, null]
share_baseline: true
train: {steps: 30, eval_samples: 0, save_model: false}  # At 100Mbit a step of VGG-16 takes over a minute.
