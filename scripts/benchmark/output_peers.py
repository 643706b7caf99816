"""The ways that people make batches of several outputs by hand. Each gets ready-made anchors, and yields tuples."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import torch

from benchmark.output_workloads import OutputWorkload
from benchmark.peers import Batches

# Two cores are left for the main process and its pinning thread.
MOST_WORKERS = max(len(os.sched_getaffinity(0)) - 2, 1)


def shuffled_anchors(work: OutputWorkload, batches: int) -> torch.Tensor:
    """Epoch after epoch, for this many batches."""
    anchors, count = work.anchors(), batches * work.batch_size
    return torch.cat([anchors[torch.randperm(len(anchors))] for _ in range(0, count, len(anchors))])[:count]


def eager_batches(work: OutputWorkload, order: torch.Tensor, device: str) -> Batches:
    return partial(map, partial(work.index, work.tensors(device)), order.to(device).split(work.batch_size))


def compiled_batches(work: OutputWorkload, order: torch.Tensor, device: str, batches_a_call: int) -> Batches:
    tracks, calls = work.tensors(device), order.to(device).split(batches_a_call * work.batch_size)
    make = torch.compile(work.index, dynamic=False, fullgraph=True, options={"assert_indirect_indexing": False})

    def slab(anchors: torch.Tensor) -> Iterator[tuple]:
        # Unlike `split` and `unbind`, this makes views that autograd doesn't track, which is quicker.
        return zip(*[array.unsafe_split(work.batch_size) for array in make(tracks, anchors)], strict=True)

    return lambda: chain.from_iterable(map(slab, calls))


class Samples(torch.utils.data.Dataset):
    """An ordinary dataset, which cuts out one sample at a time."""

    def __init__(self, cut: Callable[[int], tuple], anchors: torch.Tensor) -> None:
        self.cut, self.anchors = cut, anchors.numpy()

    def __len__(self) -> int:
        return len(self.anchors)

    def __getitem__(self, index: int) -> tuple:
        return self.cut(int(self.anchors[index]))


def dataloader_batches(
    samples: Samples, finish: Callable[..., tuple], device: str, batch_size: int, workers: int, shuffle: bool = False
) -> Batches:
    loader = torch.utils.data.DataLoader(
        samples,
        batch_size,
        shuffle,
        num_workers=workers,
        pin_memory=device != "cpu",
        drop_last=True,
        persistent_workers=workers > 0,
    )
    return lambda: (finish(*(array.to(device, non_blocking=True) for array in batch)) for batch in loader)
