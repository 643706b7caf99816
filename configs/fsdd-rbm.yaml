# For scripts/train_rbm.py: a Gaussian-binary RBM on the spoken digits. Paths are relative to this file.
version: 1

train: fsdd-train.yaml        # its labels and its dropout are not used
test: fsdd-test.yaml          # held out, for the reconstruction error
device: null                  # as the training set's config says; or auto, cpu, cuda, cuda:N
seed: 0

hidden: 512                   # as the first layer of fsdd-mlp.yaml
weight_decay: 0.0002

epochs: 3
optimizer: momentum           # or adam
learning_rate: 0.002          # Gaussian units diverge at the rates that suit binary ones
schedule: constant            # or linear, which falls to zero by the last step
momentum: 0.9
checkpoint_every: null        # steps; each epoch's end is saved in any case
