# For scripts/train_mlp.py: a frame classifier for the spoken digits. Paths are relative to this file.
version: 1

train: fsdd-train.yaml        # also sets the window, the batch size and the input's dropout
test: fsdd-test.yaml
device: null                  # as the training set's config says; or auto, cpu, cuda, cuda:N
seed: 0                       # of the weights, the order and every mask

hidden: [512, 512]
activation: relu              # or logistic, tanh
target_frames: 1              # one softmax each; at test time their log-probabilities are averaged
dropout: 0                    # of the hidden layers
max_norm: null                # the most that a unit's incoming weights may measure
first_layer: null             # a file from train_rbm.py to start from

epochs: 5
optimizer: adam               # or momentum
learning_rate: 0.001
schedule: linear              # falls to zero by the last step; or constant
momentum: 0.9                 # for Adam, the decay of the mean gradient
checkpoint_every: null        # steps; each epoch's end is saved in any case
