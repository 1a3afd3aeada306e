# Noise in the shape of the experiment's data. Loss and accuracy mean nothing, and no time goes into decoding files.
name: synthetic
epochs: 1
batch_size: 64
