"""Microseconds a batch of named outputs: the loader beside its peers and the memory limit."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import torch

import streamer
from benchmark import output_peers
from benchmark.batches import DATALOADER, EAGER, LIMIT, NATIVE, OURS, PEER_BATCHES, drain
from benchmark.measuring import Figures, median_seconds
from benchmark.output_workloads import OutputWorkload
from benchmark.peers import Batches

COMPILED = "torch.compile, many batches a call"


def outputs(works: dict[str, OutputWorkload], device: str, copy_rate: float, with_peers: bool) -> Figures:
    figures: Figures = defaultdict(dict)
    for name, work in works.items():
        with work.store(device) as store:
            times = {NATIVE: time_loader(work, store, "native"), OURS: time_loader(work, store, "torch")}
        if with_peers:
            for row, batches, order in contenders(work, device):
                times[row] = min(time_peer(work, batches, order), times.get(row, float("inf")))
            times["times the strongest peer"] = min(times[COMPILED], times[EAGER]) / times[OURS]
            times["times eager PyTorch"] = times[EAGER] / times[OURS]
            times["times DataLoader"] = times[DATALOADER] / times[OURS]
        times[LIMIT] = work.bytes_moved / copy_rate * 1e6
        times["share of the limit's rate, %"] = 100 * times[LIMIT] / times[OURS]
        times["copy rate, TB/s"] = copy_rate / 1e12
        for row, value in times.items():
            figures[row][name] = value
    return figures


def time_loader(work: OutputWorkload, store: streamer.Store, framework: str) -> float:
    """Whole passes, so the small slabs at a pass's start count too."""
    loader = work.loader(store, framework)
    work.check_loader(loader)
    passes = -(-PEER_BATCHES // len(loader))
    return median_seconds(lambda: [drain(loader) for _ in range(passes)]) / (passes * len(loader)) * 1e6


def contenders(work: OutputWorkload, device: str) -> Iterator[tuple[str, Batches, torch.Tensor]]:
    """Each peer's row, batches and anchors. A row that comes more than once gets its best time."""
    order = output_peers.shuffled_anchors(work, work.dataloader_batches)
    samples, workers = output_peers.Samples(work.cut, order), output_peers.MOST_WORKERS
    yield DATALOADER, output_peers.dataloader_batches(samples, work.finish, device, work.batch_size, workers), order

    order = output_peers.shuffled_anchors(work, PEER_BATCHES)
    yield EAGER, output_peers.eager_batches(work, order, device), order

    batches = max(PEER_BATCHES, len(work.anchors()) // work.batch_size)
    for megabytes in work.slab_megabytes:
        batches_a_call = max(round(megabytes * 1e6 / work.bytes_written), 1)
        order = output_peers.shuffled_anchors(work, -(-batches // batches_a_call) * batches_a_call)
        yield COMPILED, output_peers.compiled_batches(work, order, device, batches_a_call), order


def time_peer(work: OutputWorkload, batches: Batches, order: torch.Tensor) -> float:
    anchors = order.view(-1, work.batch_size)
    for batch, its_anchors in islice(zip(batches(), anchors, strict=True), 3):
        work.check(batch, its_anchors.tolist())
    return median_seconds(lambda: drain(batches())) / len(anchors) * 1e6
