name: cifar10
folder: cifar-10-batches-py
layout: cifar10
files: [data_batch_1, data_batch_2, data_batch_3, data_batch_4, data_batch_5, test_batch]
url: https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz
checksum: md5:c58f30108f718f92721af3b95e74349a
epochs: 30
batch_size: 64
