# For scripts/train_forecast.py: the training part of an hourly table, such as ETTh1 (17,420 rows of a date and
# 7 numbers). The table doesn't come with the project. Paths are relative to this file.
version: 1

corpus:
  frames: ../data/ETTh1.csv
  time_column: date           # no feature; it orders the rows, and a missing or repeated hour is an error
  subset: {stop: 8640}        # the first 360 days

store:
  transforms:
    - normalize: global       # each column, by the mean and deviation of this part alone

loader:
  batch_size: 32
  edge: drop                  # only windows that lie wholly inside: 8,640 - 336 - 96 + 1 = 8,209
  outputs:
    past: {offset: -335, length: 336}     # (32, 336, 7), ending at the anchor
    future: {offset: 1, length: 96}       # (32, 96, 7), starting just after it

epochs: 3
