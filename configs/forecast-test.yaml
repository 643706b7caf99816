# The test part that goes with forecast.yaml. scripts/train_forecast.py cuts the same part in Python.
version: 1

corpus:
  frames: ../data/ETTh1.csv
  time_column: date
  # It starts 336 rows early, so that the first forecast is of row 11,520.
  # The validation part is {start: 8304, stop: 11520}.
  subset: {start: 11184, stop: 14400}

store:
  like: forecast.yaml         # normalised by the training part's statistics

loader:
  batch_size: 32
  shuffle: false
  edge: drop                  # 2,785 windows
  outputs:
    past: {offset: -335, length: 336}
    future: {offset: 1, length: 96}
