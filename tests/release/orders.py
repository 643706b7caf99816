"""The corpora and options whose orders and dropout masks are pinned."""

import hashlib
import zlib
from typing import NamedTuple

import h5py
import numpy as np

from streamer import Corpus, Loader
from tests.support.helpers import as_pair, host

ORDINARY = [40 + 137 * i % 311 for i in range(30)]
LONG = [5000 + 1237 * i for i in range(6)]
VERY_SHORT = [1 + i % 3 for i in range(3000)]


def make_corpus(lengths=ORDINARY, labels="classes", width=4):
    """No value is 0, so a 0 in a batch is dropout or padding."""
    frame, cuts = np.arange(sum(lengths))[:, None], np.cumsum(lengths)[:-1]
    frames = (1 + (frame * frame + 7 * frame * np.arange(1, width + 1)) % 1021).astype(np.float32) / 8
    per_frame = {
        "classes": frame[:, 0] // 5 % 7,
        "many classes": frame[:, 0] * 11 % 40_000,
        "dense": ((frame + np.arange(3)) % 17).astype(np.float32) / 4,
        None: None,
    }[labels]
    return Corpus.from_arrays(
        np.split(frames, cuts),
        labels=None if labels is None else np.split(per_frame, cuts),
        classes={"classes": list("abcdefg"), "many classes": 40_000}.get(labels),
        speakers=[f"speaker{i % 3}" for i in range(len(lengths))],
        ids=[f"take{i}" for i in range(len(lengths))],
    )


class Case(NamedTuple):
    """The arguments of `make_corpus`, `load` and `Loader`, and an epoch. A case with a budget is streamed."""

    corpus: dict
    store: dict
    loader: dict
    epoch: int = 0


def resident(epoch=0, lengths=ORDINARY, **loader):
    return Case({"lengths": lengths}, {}, loader, epoch)


def streamed(budget, corpus=None, store=None, epoch=0, **loader):
    return Case(corpus or {}, {"budget": budget, **(store or {})}, {"window": 3, **loader}, epoch)


CASES = {
    "resident": resident(),
    "resident, seed 1": resident(seed=1),
    "resident, largest seed": resident(seed=2**64 - 1, dropout=0.5),
    "resident, epoch 1": resident(epoch=1),
    "resident, late epoch": resident(epoch=3_000_000_000, seed=5, dropout=0.5),
    "resident, few samples": resident(lengths=[3, 1, 9]),
    "resident, 65,537 samples": resident(lengths=[65_537], batch_size=8192),
    "resident, unshuffled": resident(shuffle=False, window=3, dropout=0.3),
    "resident, dropout": resident(window=5, dropout=0.1, seed=7, epoch=2),
    "resident, dropout in channels": resident(window=5, dropout=0.25, layout="channels", batch_size=100),
    "resident, dropout in float16": resident(window=5, dropout=0.25, dtype="float16"),
    "resident, zero edges": resident(window=(4, 1), dilation=2, edge="zero"),
    "resident, dropped edges": resident(window=4, edge="drop", target_frames=3, target_offset=2, targets="index"),
    "resident, stride and trim": resident(window=3, stride=3, trim=2, drop_last=True),
    "resident, boundaries": resident(select="boundaries"),
    **{f"resident, rank {rank} of 3": resident(rank=rank, world_size=3, dropout=0.2) for rank in range(3)},
    "streamed, small budget": streamed(20_000),
    "streamed, large budget": streamed(90_000),
    "streamed, seed and epoch": streamed(50_000, seed=2**63 + 9, epoch=4, dropout=0.2),
    "streamed, dense labels": streamed(50_000, {"labels": "dense"}),
    "streamed, no labels": streamed(50_000, {"labels": None}),
    "streamed, many classes": streamed(50_000, {"labels": "many classes"}, targets="index"),
    "streamed, float16": streamed(30_000, store={"dtype": "float16"}),
    "streamed, deltas": streamed(200_000, store={"transforms": [{"deltas": 2}]}),
    "streamed, deltas of long sequences": streamed(2_000_000, {"lengths": LONG}, {"transforms": [{"deltas": 2}]}),
    "streamed, single frames": streamed(500_000, {"lengths": LONG}, window=1),
    "streamed, window of 11": streamed(500_000, {"lengths": LONG}, window=11),
    "streamed, wide window": streamed(500_000, {"lengths": LONG}, window=(60, 20), stride=4),
    "streamed, very short sequences": streamed(100_000, {"lengths": VERY_SHORT}, window=1),
    "streamed, window wider than the sequences": streamed(1_000_000, {"lengths": VERY_SHORT, "width": 50}, window=9),
    "streamed, boundaries": streamed(50_000, select="boundaries", edge="drop", trim=1),
    "streamed, targets ahead": streamed(50_000, targets="frames", target_frames=2, target_offset=3, dilation=2),
    **{
        f"streamed, {name}, rank {rank} of 2": streamed(budget, corpus, rank=rank, world_size=2, **options)
        for name, budget, corpus, options in [
            ("small budget", 20_000, {}, {"dropout": 0.2}),
            ("large budget", 800_000, {"lengths": LONG}, {"window": 21, "stride": 2}),
            ("wide window", 800_000, {"lengths": LONG}, {"window": 31, "stride": 3}),
            ("unshuffled", 50_000, {}, {"shuffle": False}),
        ]
        for rank in range(2)
    },
}

# The size of a piece has other limits where a chunk is over 128 MiB, and again where it is over 4 GiB.
LARGE_BUDGETS = ["1GiB", "12GiB"]


def digest(arrays):
    checksum = hashlib.sha256()
    for array in map(host, arrays):
        checksum.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return checksum.hexdigest()[:16]


def describe_order(loader, steps):
    windows = [loader.index_matrix(k) for k in steps]
    return {"batches": len(loader), "begins": windows[0][:6, 0].tolist(), "order": digest(windows)}


def describe_epoch(case, device):
    with make_corpus(**case.corpus).load(device=device, **case.store) as store:
        assert store.resident == ("budget" not in case.store)
        loader = Loader(store, **{"batch_size": 1000} | case.loader)
        loader.set_epoch(case.epoch)
        description = describe_order(loader, range(len(loader)))
        xs, ys = zip(*map(as_pair, loader), strict=True)
        if loader.options.dropout:
            description["masks"] = digest(host(x) == 0 for x in xs)
        if not store.transforms:  # whose results differ between devices by rounding
            description["x"] = digest(xs)
        if ys[0] is not None:
            description["y"] = digest(ys)
    return description


def write_sparse_pack(path):
    """13 GiB of zeros that take no disk space. A streamed load of a pack reads no frame."""
    lengths = np.array([800_000 + 1237 * i for i in range(100)], np.int64)
    ids, checksums = [f"take{i}" for i in range(len(lengths))], np.zeros(len(lengths), np.uint64)
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(path, "w") as pack:
        pack.attrs.update(format="streamer-pack", version=1)
        for name, values in {"lengths": lengths, "checksums": checksums}.items():
            pack.create_dataset(name, data=values).attrs["crc32"] = zlib.crc32(values)
        pack.create_dataset("ids", data=ids).attrs["crc32"] = zlib.crc32("\0".join(ids).encode())
        space = h5py.h5s.create_simple((int(lengths.sum()), 40))
        h5py.Dataset(h5py.h5d.create(pack.id, b"frames", h5py.h5t.IEEE_F32LE, space, layout)).attrs["peak"] = 0.0


def describe_large_epoch(folder, budget, device):
    write_sparse_pack(path := folder / "zeros.h5")
    with Corpus.open(path).load(device=device, budget=budget) as store:
        assert not store.resident
        loader = Loader(store, window=11, seed=3)
        description = describe_order(loader, [0, len(loader) // 2, len(loader) - 1])
    path.unlink()
    return description
