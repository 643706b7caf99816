# For scripts/train_multitask.py: Kaldi features with i-vectors, two sets of labels and frame weights, joined by
# utterance id. The files don't come with the project. Paths are relative to this file.
version: 1

corpus:
  frames: ../data/train/feats.scp
  tracks:
    ivector: {files: ../data/train/ivector_online.scp, every: 10}     # row r stands for frames 10r to 10r + 9
    state: {files: ../data/train/pdf.ark, classes: auto}              # from ali-to-pdf
    phone: {files: ../data/train/phones.ark, classes: auto}           # from ali-to-phones --per-frame
    weight: ../data/train/weights.ark                                 # a vector with a float for each frame

store:
  transforms:                 # a track that isn't named here is left as it is
    frames:
      - normalize: global

loader:
  batch_size: 256
  outputs:
    features: {offset: -5, length: 11, layout: flat}      # (256, 11 * D)
    ivector: ivector          # a track's name alone gives its row at the anchor
    state: state              # (256,) int64
    phone: phone
    weight: weight            # (256, 1)
    sequence: sequence        # the utterance, as an index into store.corpus.ids
    position: position        # the frame's number in that utterance

epochs: 5
