"""What the stored files in fixtures/ hold, and what is computed from them."""

from pathlib import Path

import numpy as np

from streamer import Corpus, Loader
from tests.support.helpers import host

FIXTURES = Path(__file__).parent / "fixtures"
LENGTHS = [210, 1, 340, 95, 260, 154]
TRANSFORMS = [{"normalize": "speaker"}, {"deltas": 1}, {"normalize": "global"}]
LOADER = {"window": 3, "batch_size": 100, "seed": 11, "dropout": 0.25, "targets": "index"}
BUDGET = 15_000

# The options of `load` and of `Loader`.
STATES = {
    "resident": ({}, {}),
    "resident-normalized": ({"transforms": TRANSFORMS}, {}),
    "resident-by-sequence": ({"transforms": [{"normalize": {"by": "sequence", "variance": False}}]}, {}),
    "resident-rank-1": ({}, {"rank": 1, "world_size": 2}),
    "streamed": ({"budget": BUDGET // 2}, {}),
    "streamed-normalized": ({"budget": BUDGET, "transforms": TRANSFORMS}, {}),
    "streamed-rank-1": ({"budget": BUDGET // 3, "dtype": "float16"}, {"rank": 1, "world_size": 2}),
}

PARAMETERS = {
    "layer/weights": np.arange(6, dtype=np.float32).reshape(2, 3) / 7,
    "100%": np.arange(3, dtype=np.float16),
    "mask": np.array([True, False]),
    "empty": np.zeros((0, 2)),
    "steps": np.array(12),
    "note": "café",
}

SCORES = {id: np.arange(3 * rows, dtype=np.float32).reshape(rows, 3) / -7 for id, rows in [("z", 4), ("é-1", 1)]}


def state_loader(name, corpus, device):
    store_options, loader_options = STATES[name]
    store = corpus.load(device=device, **store_options)
    assert store.resident == name.startswith("resident")
    return Loader(store, **LOADER, **loader_options)


def continuation(batches, loader):
    """The first samples of each batch, to the end of the epoch and through the next."""
    xs, ys = zip(*[(host(x)[:4], host(y)[:4]) for part in (batches, loader) for x, y in part], strict=True)
    return np.concatenate(xs), np.concatenate(ys)


def every_ninth_frame(store):
    return np.concatenate([host(x)[::9] for _, x, _ in Loader(store).sequences()])


def with_saved_statistics(corpus, device):
    """A part of the corpus, whose own statistics would give other values."""
    stats = FIXTURES / "statistics.npz"
    transforms = [{"normalize": {"stats": stats}}, {"deltas": 1}, {"normalize": {"stats": stats}}]
    return corpus.subset(ids=["take2", "take4"]).load(device=device, transforms=transforms)


def open_pack():
    return Corpus.open(FIXTURES / "pack.h5")


def engine_draws(engine):
    ones = engine.asarray(np.ones((4, 9)))
    draws = [engine.rand(4, 9), engine.bernoulli(0.3, (4, 9)), engine.dropout(ones, 0.5), engine.randn(4, 9)]
    return np.stack([engine.to_numpy(draw) for draw in draws])
