# For scripts/train_actions.py: robot demonstrations in an HDF5 file of robomimic's layout, where each group
# data/demo_N is an episode. The file doesn't come with the project. Paths are relative to this file.
version: 1

corpus:
  frames: ../data/low_dim.hdf5
  # The state is these arrays of each episode, side by side.
  key: [obs/robot0_eef_pos, obs/robot0_eef_quat, obs/robot0_gripper_qpos, obs/object]
  tracks:
    action: {key: actions}    # from the same file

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
