name: cifar10
folder: cifar-10-batches-py
files: [data_batch_1, data_batch_2, data_batch_3, data_batch_4, data_batch_5, test_batch]
url: https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz
epochs: 30
batch_size: 64
