# Scaling against bandwidth in about five minutes, on two cores.
exp: resnet50_cifar10
nodes: [1, 2]
bw: [500Mbit, 1Gbit, 2Gbit, 5Gbit, 10Gbit, null]
share_baseline: true
nproc: 1
train: {steps: 8, batch_size: 16, eval_samples: 0, save_model: false}
env: {OMP_NUM_THREADS: 1}  # Or the one rank of the baseline would get the cores that two have to share.
repeats: 3
