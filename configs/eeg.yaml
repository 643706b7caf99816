# A template for recordings in HDF5: a group for each, holding `signal` (time by channels) and `stage`.
version: 1

corpus:
  frames: recordings/*.h5
  key: signal
  labels: recordings/*.h5
  label_key: stage
  classes: [wake, light, deep, rem]   # `stage` holds these names, or their numbers
  length_tolerance: 2                 # the labels may end a little early or late
  on_error: skip                      # leave out recordings with NaN, and warn

store:
  dtype: float16                      # holds twice as much
  transforms:
    - normalize: sequence

loader:
  window: [255, 0]                    # only the past
  dilation: 2
  edge: drop                          # no padded windows
  stride: 64
  layout: channels                    # (B, channels, 256), as Conv1d takes it
  targets: index
  batch_size: 128
