"""A small synthetic corpus whose labels can be learned."""

import io
from pathlib import Path

import numpy as np

from streamer.errors import ConfigError, DataError
from streamer.io.writing import local_path, replacing

SPEAKERS, FEATURES, CLASSES = 6, 24, 12
SEQUENCES = {"train": 240, "test": 36}

_FILE_NAMES = (
    *(part + ending for part in SEQUENCES for ending in (".yaml", "-frames.npz", "-labels.txt")),
    "utt2spk",
)
_TRAIN_CONFIG = """\
# A synthetic corpus from `streamer demo`: generated numbers, not speech.
version: 1
corpus:
  frames: train-frames.npz
  labels: train-labels.txt
  speakers: utt2spk
store:
  transforms: [{deltas: 2}, {normalize: speaker}]
loader:
  window: 15
  batch_size: 256
  dropout: 0.1
epochs: 3
"""
_TEST_CONFIG = """\
# The held-out part of the synthetic corpus from `streamer demo`.
version: 1
corpus:
  frames: test-frames.npz
  labels: test-labels.txt
  speakers: utt2spk
store:
  like: train.yaml
loader:
  window: 15
  shuffle: false
"""


def write_demo(folder: Path) -> Path:
    """Write the files that aren't there yet, and return the training config's path."""
    folder = Path(local_path(folder))
    config = folder / "train.yaml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        existing = [name for name in _FILE_NAMES if (folder / name).exists()]
        is_ours = config.exists() and b"streamer demo" in config.read_bytes()
    except OSError as error:
        raise DataError(f"can't write to {folder}: {error.strerror}") from None
    if existing and not is_ours:
        raise ConfigError(f"{folder / existing[0]} exists, and isn't the demo's. Name another folder.")
    if len(existing) == len(_FILE_NAMES):
        return config
    files = {"train.yaml": _TRAIN_CONFIG.encode(), "test.yaml": _TEST_CONFIG.encode(), **_generate()}
    for name, content in files.items():
        if name not in existing:
            with replacing(folder / name, overwrite=False) as file:
                file.write(content)
    return config


def _generate() -> dict[str, bytes]:
    """Each class has a smooth spectrum, held for a few frames; each speaker shifts and scales it."""
    random = np.random.default_rng(0)
    waves = np.cos(np.outer(np.arange(1, 7), np.linspace(0, np.pi, FEATURES)))
    spectra = random.normal(size=(CLASSES, len(waves))) @ waves
    shifts, gains = random.normal(0, 2, (SPEAKERS, FEATURES)), random.uniform(0.5, 2, SPEAKERS)

    files: dict[str, bytes] = {}
    speakers = []
    for part, count in SEQUENCES.items():
        frames, lines = {}, []
        for number in range(count):
            speaker = number * SPEAKERS // count
            id = f"speaker{speaker}-{part}{number:03d}"
            segments = random.integers(8, 24)
            labels = np.repeat(random.integers(CLASSES, size=segments), random.integers(6, 20, size=segments))
            noisy = spectra[labels] + random.normal(0, 3, (len(labels), FEATURES))
            frames[id] = (noisy * gains[speaker] + shifts[speaker]).astype(np.float32)
            lines.append(f"{id} {' '.join(map(str, labels.tolist()))}\n")
            speakers.append(f"{id} speaker{speaker}\n")
        archive = io.BytesIO()
        np.savez(archive, **frames)
        files |= {f"{part}-frames.npz": archive.getvalue(), f"{part}-labels.txt": "".join(lines).encode()}
    return files | {"utt2spk": "".join(speakers).encode()}
