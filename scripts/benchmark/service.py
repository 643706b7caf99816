"""A served store: the time to attach, the memory that trainers add, their rate, and the server's death."""

import os
import re
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import streamer
from benchmark.batches import drain
from benchmark.measuring import Figures, seconds_in_turns
from benchmark.service_processes import Process, checksum
from benchmark.workloads import WORKLOADS, Workload

TRAINERS = 8
SHORT_FRAMES = 12
TURNS = {"cuda": 9, "cpu": 41}
# What one turn's batches hold.
TURN_BYTES = {"cuda": 200e9, "cpu": 2e9}
MIB = 2**20


def _ask_all(trainers: list[Process], *request: str) -> list[Any]:
    for trainer in trainers:
        trainer.tell(*request)
    return [trainer.answer() for trainer in trainers]


def _kibibytes(path: str, key: str) -> int:
    return int(re.search(rf"^{key}: *(\d+)", Path(path).read_text(), re.MULTILINE)[1])


def _used(device: str, trainers: list[Process]) -> float:
    """MiB: on the GPU as the driver counts them, or the system's shared memory and the trainers' own."""
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        return (total - free) / MIB
    own = sum(_kibibytes(f"/proc/{trainer.pid}/smaps_rollup", "Anonymous") for trainer in trainers)
    return (own + _kibibytes("/proc/meminfo", "Shmem")) / 1024


def _attach_times(names: list[str], trainers: list[Process]) -> Figures:
    """One trainer at a time. A process's first attach is its slowest, so each store has its share of those."""
    times: dict[str, list[float]] = {name: [] for name in names}
    for number, trainer in enumerate(trainers):
        for name in (names * 2)[number % len(names) :][: len(names)]:
            times[name] += _ask_all([trainer], "attach", name)
            _ask_all([trainer], "close")
    summaries = {"attach, median ms": statistics.median, "attach, slowest ms": max}
    return {row: {name: 1e3 * summary(times[name]) for name in names} for row, summary in summaries.items()}


def _rates(work: Workload, private: streamer.Store, attached: streamer.Store, device: str) -> tuple[float, float]:
    """The private store's µs a batch, and the attached one's rate as a percentage of its."""
    loaders = {"private": work.loader(private, "native"), "attached": work.loader(attached, "native")}
    work.check_loader(loaders["attached"])
    count = min(int(TURN_BYTES[device] / (work.bytes_written * work.batch_size)), len(loaders["private"]))
    turn = {name: partial(lambda loader: drain(islice(loader, count)), loader) for name, loader in loaders.items()}
    times = seconds_in_turns(turn, TURNS[device])
    ratios = [ours / theirs for ours, theirs in zip(times["private"], times["attached"], strict=True)]
    return statistics.median(times["private"]) / count * 1e6, 100 * statistics.median(ratios)


def _overwrite_free_gpu_memory() -> None:
    blocks, size = [], torch.cuda.mem_get_info()[0]
    while size >= 2 * MIB:
        try:
            blocks.append(torch.full((size // 4,), -1, dtype=torch.int32, device="cuda"))
        except torch.OutOfMemoryError:
            size //= 2
    torch.cuda.synchronize()
    blocks.clear()
    torch.cuda.empty_cache()


def _sharing(server: Process, trainers: list[Process], expected: list[int], device: str) -> dict[str, float]:
    """Ends with the server killed."""

    def check() -> None:
        if _ask_all(trainers, "check") != [expected] * len(trainers):
            raise AssertionError("a trainer's frames differ from the private store's")

    # First on another store, so that the kernels' own memory doesn't count.
    for request in (["attach", "small"], ["check"], ["close"]):
        _ask_all(trainers, *request)
    idle = _used(device, trainers)
    _ask_all(trainers, "attach", "large")
    check()
    attached = _used(device, trainers)
    server.kill()
    server.wait()
    time.sleep(1)  # for the driver to tidy up
    orphaned = _used(device, trainers)
    if device == "cuda":
        _overwrite_free_gpu_memory()
    check()
    before_closing = _used(device, trainers)
    _ask_all(trainers, "close")
    return {
        f"MiB that {len(trainers)} trainers add": attached - idle,
        "MiB freed by killing the server": attached - orphaned,
        "MiB freed when they then detach": before_closing - _used(device, trainers),
    }


def service(gigabytes: float = 4.2, device: str | None = None, sequences: int = 1_000_000) -> Figures:
    """On the GPU if there is one, unless `device` says `cpu`."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    course = WORKLOADS["course"]
    large = replace(course, frames=int(gigabytes * 1e9) // (4 * course.features))
    stores = {
        "small": replace(course, frames=8000),
        "large": large,
        "many-sequences": replace(course, frames=sequences * SHORT_FRAMES, sequence_frames=SHORT_FRAMES, features=4),
    }
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(patch.dict(os.environ, STREAMER_RUNTIME_DIR=folder))
        servers = {
            name: stack.enter_context(Process("serve", name, device, asdict(work))) for name, work in stores.items()
        }
        trainers = [stack.enter_context(Process("train", device)) for _ in range(TRAINERS)]
        private = stack.enter_context(large.store(device))
        expected = checksum(private)
        figures = {"store, MiB": {name: server.answer() / MIB for name, server in servers.items()}}
        for trainer in trainers:
            trainer.answer()
        figures |= _attach_times(list(stores), trainers)

        of_large = {}
        hybrid = replace(WORKLOADS["hybrid"], frames=large.frames, features=large.features)
        with streamer.attach("large") as attached:
            for name, work in {"course": large, "hybrid": hybrid}.items():
                rates = _rates(work, private, attached, device)
                of_large[f"{name}: private, µs a batch"], of_large[f"{name}: attached, % of that rate"] = rates
        of_large |= _sharing(servers["large"], trainers, expected, device)
    return figures | {row: {"large": value} for row, value in of_large.items()}
