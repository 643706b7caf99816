# A template for forecasting from a folder of npy files, one a sensor run. It needs no labels.
version: 1

corpus:
  frames: runs/

store:
  transforms:
    - normalize: global

loader:
  window: [95, 0]       # 96 frames, ending at the anchor
  targets: frames       # y is the stored frames themselves:
  target_frames: 24     # 24 of them,
  target_offset: 1      # starting just after the anchor
  edge: drop
  layout: time          # x is (B, 96, D) and y is (B, 24, D)
  batch_size: 64
