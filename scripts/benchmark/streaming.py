"""An epoch over a corpus ten times the budget, in the page cache, beside the two things that bound it."""

import gc
import os
import resource
import statistics
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import streamer
from benchmark.batches import drain
from benchmark.loading import (
    FEATURES,
    copy_limits,
    write_compressed,
    write_large_npy,
    write_small_npy,
)
from benchmark.measuring import Figures, median_seconds, seconds, seconds_in_turns
from benchmark.workloads import WORKLOADS
from train_torch import make_model

BUDGETS_A_CORPUS = 10
FLAT_EPOCHS = 50
WORK = WORKLOADS["hybrid"]


def _budget(resident: streamer.Store) -> int:
    return resident.nbytes // BUDGETS_A_CORPUS


def _memory() -> np.ndarray:
    """Bytes in use on the GPU outside torch's allocator, which has the slabs, and resident in this process."""
    free, total = torch.cuda.mem_get_info()
    on_gpu = total - free - torch.cuda.memory_reserved()
    return np.array([on_gpu, int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()])


def _digest(loader: streamer.Loader) -> tuple[int, int]:
    """Equal for the same samples in any order."""
    sums = [(x.view(torch.int32).sum(), y.sum()) for x, y in loader]
    return tuple(int(torch.stack(column).sum()) for column in zip(*sums, strict=True))


def _measure(corpus: streamer.Corpus, files: list[Path], epochs: int) -> dict[str, float]:
    os.sync()  # write-back would compete with the timed reads
    plain = {"window": 3, "batch_size": 1 << 18, "targets": "index", "framework": "torch"}
    with corpus.load(device="cuda") as store:
        budget, expected = _budget(store), _digest(streamer.Loader(store, **plain))
        loader = WORK.loader(store, "torch")
        resident = median_seconds(lambda: drain(loader), 3)
    read_rate, upload_rate = copy_limits(files)
    gigabytes = sum(file.stat().st_size for file in files) / 1e9
    copying = gigabytes / read_rate + gigabytes / upload_rate

    with corpus.load(device="cuda", budget=budget) as store:
        if store.resident or _digest(streamer.Loader(store, **plain)) != expected:
            raise AssertionError("the streamed samples differ from the resident ones")
        gc.collect()  # or what earlier parts left would be freed meanwhile
        before, loader, times, used = _memory(), WORK.loader(store, "torch"), [], []
        for _ in range(epochs):
            times.append(seconds(lambda: drain(loader)))
            used.append(_memory() - before)
    streamed, used = statistics.median(times[1:]), np.array(used) / 2**20
    return {
        "files, GB": gigabytes,
        "budget, MiB": budget / 2**20,
        "resident epoch, s": resident,
        "threaded read, GB/s": read_rate,
        "pinned upload, GB/s": upload_rate,
        "reading + uploading, s": copying,
        "streamed epoch, s": streamed,
        "times the larger": streamed / max(resident, copying),
        "epochs": epochs,
        "GPU MiB beside slabs, after 2 epochs": used[1, 0],
        "GPU MiB beside slabs, at most": used[:, 0].max(),
        "host MiB, after 2 epochs": used[1, 1],
        "host MiB, at most": used[:, 1].max(),
    }


def _labelled(path: Path) -> streamer.Corpus:
    unlabelled, random = streamer.Corpus.open(path), np.random.default_rng(0)
    labels = [random.integers(WORK.classes, size=length, dtype=np.int16) for length in unlabelled.lengths]
    return streamer.Corpus.open(path, labels=dict(zip(unlabelled.ids, labels, strict=True)), classes=WORK.classes)


def _npy(rows: int, epochs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        files = write_large_npy(Path(folder), rows)
        return _measure(_labelled(Path(folder)), files, epochs)


def _kaldi(rows: int, epochs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        write_compressed(path := Path(folder, "feats.ark"), rows // WORK.sequence_frames, WORK.sequence_frames)
        return _measure(_labelled(path), [path], epochs)


def _begun(loader: streamer.Loader) -> Iterable:
    next(batches := iter(loader))
    return batches


def _training_epochs(path: Path, batch_size: int) -> dict[str, float]:
    corpus, model = _labelled(path), make_model(WORK.window * FEATURES, WORK.classes).cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def train(batches: Iterable) -> None:
        for x, y in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    os.sync()
    work = replace(WORK, targets="index", batch_size=batch_size)
    with corpus.load(device="cuda") as whole, corpus.load(device="cuda", budget=_budget(whole)) as streamed:
        loaders = {"resident, s": work.loader(whole, "torch"), "streamed, s": work.loader(streamed, "torch")}
        times = seconds_in_turns({name: partial(train, loader) for name, loader in loaders.items()}, 3)
        row = {name: statistics.median(measured) for name, measured in times.items()}
        row["streaming adds, %"] = 100 * (row["streamed, s"] / row["resident, s"] - 1)
        # Abandoning the first of these passes leaves nothing read ahead for the second.
        for start in ("next epoch's first batch, ms", "with nothing read ahead, ms"):
            row[start] = 1000 * seconds(partial(_begun, loaders["streamed, s"]))
    return row


def beside_training(gigabytes: float) -> Figures:
    """An epoch of an eager training loop, which needs the GIL as the reading threads do."""
    rows = int(gigabytes * 1e9) // (4 * FEATURES)
    cases = {
        "large npy": (partial(write_large_npy, rows=rows), 16384),
        "compressed Kaldi": (lambda folder: write_compressed(folder / "feats.ark", rows // 800, 800), 16384),
        "30,000 small npy": (write_small_npy, 4096),
    }
    figures: Figures = {}
    for name, (write, batch_size) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder))
            figures[name] = _training_epochs(Path(folder), batch_size)
    return figures


def streaming(gigabytes: float) -> Figures:
    """Two sizes, since each chunk also has a fixed cost."""
    rows = int(gigabytes * 1e9) // (4 * FEATURES)
    columns = {
        "large npy": _npy(5 * rows, 5),
        "a fifth of that": _npy(rows, FLAT_EPOCHS),
        "compressed Kaldi": _kaldi(2 * rows, 5),
    }
    return {row: {name: column[row] for name, column in columns.items()} for row in columns["large npy"]}
