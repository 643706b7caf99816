import numpy as np
import pytest

from streamer import Corpus

SEQUENCES, WIDTH = 20, 4


@pytest.fixture
def numbered(tmp_path):
    """Files whose frames hold their number in the corpus, 18 bytes each with their labels."""
    lengths = np.random.default_rng(0).integers(1, 2000, SEQUENCES)
    starts, labels = np.cumsum(lengths) - lengths, {}
    for number, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        frames = np.arange(start, start + length, dtype=np.float32)
        np.save(tmp_path / f"{number:02d}.npy", np.repeat(frames[:, None], WIDTH, axis=1))
        labels[f"{number:02d}"] = frames.astype(int) // 7 % 5
    return Corpus.open(tmp_path, labels=labels)


@pytest.fixture
def streamed(numbered, device):
    store = numbered.load(device=device, budget=100_000)
    assert not store.resident
    return store
