# The Free Spoken Digit Dataset as Kaldi features and alignments, which don't come with the project.
# Paths are relative to this file; these expect the data in a folder `shared` beside the checkout.
version: 1

corpus:
  frames: ../../shared/data/fsdd/train/feats.scp    # 40 log mel energies a frame, compressed
  labels: ../../shared/data/fsdd/train/ali.ark      # one of 60 states for each frame
  speakers: ../../shared/data/fsdd/train/utt2spk

store:
  device: auto                # a GPU if there is one
  transforms:                 # in this order, once, on the device
    - deltas: 2               # 40 features become 120
    - normalize: speaker

loader:
  window: 15                  # x is (256, 15 * 120)
  batch_size: 256
  dropout: 0.1

epochs: 5
