# Whatever the nodes turn out to have.
name: auto
device: auto
# On CPUs, these stand in for any of train.steps, train.batch_size and train.eval_samples that is not set.
cpu_steps: 10
cpu_batch_size: 8
cpu_eval_samples: 128
