# Noise in CIFAR-10's shape. Step times hold for the real set; loss and accuracy mean nothing.
name: synthetic
epochs: 1
batch_size: 64
