"""Exercises every kernel, for compute-sanitizer to watch."""

import warnings

import cupy
import numpy as np

from streamer import Corpus, DataWarning, Loader

# An allocation for each array, since an overrun inside the pool's blocks would go unseen.
cupy.cuda.set_allocator(None)
warnings.simplefilter("ignore", DataWarning)

CASES = [
    (123, "float32", {"window": 15, "target_frames": 15, "batch_size": 16}),
    (40, "float32", {"window": 11, "edge": "zero", "dilation": 3, "batch_size": 7, "dtype": "float64"}),
    (80, "float16", {"window": 31, "targets": "index", "dtype": "bfloat16", "select": "boundaries", "stride": 2}),
    (1, "bfloat16", {"window": 2, "dtype": "float16", "target_frames": 3, "trim": 1, "batch_size": 33}),
    (13, "float32", {"window": 9, "layout": "channels", "targets": "frames", "target_frames": 4, "edge": "drop"}),
    (1023, "float32", {"window": 21, "layout": "channels", "rank": 1, "world_size": 2, "batch_size": 3, "stride": 9}),
]

random = np.random.default_rng(0)
lengths, batches = [150, 1, 2, 77], 0
for width, stored, options in CASES:
    frames = [random.normal(size=(length, width)) for length in lengths]
    corpus = Corpus.from_arrays(frames, labels=[random.integers(9, size=length) for length in lengths])
    transforms = [{"deltas": 2}, {"normalize": "sequence"}] if width == 13 else []
    store = corpus.load(device="cuda", dtype=stored, transforms=transforms)
    loader = Loader(store, dropout=0.2, **{"batch_size": 20} | options)
    batches += len(list(loader)) + len(list(loader.sequences()))
    feed = loader.feed()
    for _ in range(len(feed) + 1):
        feed.step()
cupy.cuda.Device().synchronize()
print(batches, "batches")
