# For scripts/train_actions.py: robot demonstrations in a Parquet file of LeRobot's layout, with a row for each
# step. The file doesn't come with the project. Paths are relative to this file.
version: 1

corpus:
  frames: ../data/episodes.parquet
  id_column: episode_index
  columns: [observation.state]        # each cell is a list of numbers
  tracks:
    action: {columns: [action]}       # from the same file

store:
  transforms:
    frames:
      - normalize: global
    action:
      - normalize: {by: global, range: [-1, 1]}     # store.denormalize undoes it

loader:
  batch_size: 64
  edge: repeat                # at an episode's ends, its first state and its last action are repeated
  outputs:
    state: {offset: -1, length: 2}                          # the previous state and the current one
    action: {track: action, length: 16, mask: is_real}      # is_real is false for the repeated actions

epochs: 10
