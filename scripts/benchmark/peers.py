"""The ways that people make such batches by hand.

Each gets a ready-made order and one long sequence, so it does less than the loader does.
"""

import os
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F

from benchmark.workloads import Workload

SLAB_BYTES = 256_000_000

Batches = Callable[[], Iterator[tuple]]


def taps(count: int, device: torch.device | str) -> torch.Tensor:
    return torch.arange(count, device=device) - count // 2


def finish(work: Workload, windows: torch.Tensor, labels: torch.Tensor, compiled: bool = False) -> tuple:
    x = (F.dropout(windows, work.dropout) if work.dropout else windows).flatten(1).to(getattr(torch, work.dtype))
    if work.targets == "index":
        return x, labels.flatten()
    if compiled:  # a comparison fuses into one pass, where eager code is quicker with a scatter
        return x, (labels[..., None] == torch.arange(work.classes, device=x.device)).to(x.dtype).flatten(1)
    return x, x.new_zeros((*labels.shape, work.classes)).scatter_(2, labels[..., None], 1).flatten(1)


def indexer(work: Workload, frames: torch.Tensor, labels: torch.Tensor, compiled: bool = False) -> Callable:
    """From anchors to a batch."""
    window, target = taps(work.window, frames.device), taps(work.target_frames, frames.device)

    def make(anchors: torch.Tensor) -> tuple:
        last, anchors = len(frames) - 1, anchors[:, None]
        wanted = anchors if work.target_frames == 1 else (anchors + target).clamp(0, last)
        return finish(work, frames[(anchors + window).clamp(0, last)], labels[wanted], compiled)

    return torch.compile(make, dynamic=False) if compiled else make


def torch_batches(
    work: Workload, frames: torch.Tensor, labels: torch.Tensor, order: torch.Tensor, compiled: bool
) -> Batches:
    make = indexer(work, frames, labels, compiled)
    return lambda: map(make, order.split(work.batch_size))


def batches_a_slab(work: Workload) -> int:
    return max(round(SLAB_BYTES / (work.bytes_written * work.batch_size)), 1)


def compiled_slabs(work: Workload, frames: torch.Tensor, labels: torch.Tensor, order: torch.Tensor) -> Batches:
    make = indexer(work, frames, labels, compiled=True)

    def batches() -> Iterator[tuple]:
        for anchors in order.split(batches_a_slab(work) * work.batch_size):
            x, y = make(anchors)
            yield from zip(x.unsafe_split(work.batch_size), y.unsafe_split(work.batch_size), strict=True)

    return batches


def cupy_batches(work: Workload, frames: torch.Tensor, labels: torch.Tensor, order: torch.Tensor) -> Batches:
    import cupy
    import ml_dtypes

    window, target = taps(work.window, "cuda"), taps(work.target_frames, "cuda")
    frames, labels, order, window, target = map(cupy.from_dlpack, (frames, labels, order, window, target))
    identity, random = cupy.eye(work.classes, dtype=cupy.float32), cupy.random.RandomState(0)

    def make(anchors: cupy.ndarray) -> tuple:
        x = frames.take((anchors[:, None] + window).clip(0, len(frames) - 1), axis=0).reshape(len(anchors), -1)
        if work.dropout:
            x *= (random.random_sample(x.shape, cupy.float32) >= work.dropout) * cupy.float32(1 / (1 - work.dropout))
        x = x.astype(ml_dtypes.bfloat16) if work.dtype == "bfloat16" else x
        if work.targets == "index":
            return x, labels.take(anchors)
        found = labels.take((anchors[:, None] + target).clip(0, len(frames) - 1))
        return x, identity.take(found, axis=0).reshape(len(anchors), -1)

    return lambda: (make(order[i : i + work.batch_size]) for i in range(0, len(order), work.batch_size))


def numpy_batches(work: Workload, frames: torch.Tensor, labels: torch.Tensor, order: torch.Tensor) -> Batches:
    def sliding(array: np.ndarray, count: int) -> np.ndarray:
        padded = np.pad(array.reshape(len(array), -1), [(count // 2, count // 2), (0, 0)], "edge")
        return np.lib.stride_tricks.sliding_window_view(padded.ravel(), count * padded.shape[1])[:: padded.shape[1]]

    windows, targets = sliding(frames.numpy(), work.window), sliding(labels.numpy(), work.target_frames)
    random = np.random.default_rng(0)

    def make(anchors: np.ndarray) -> tuple:
        x, found = windows[anchors], targets[anchors].ravel()
        if work.dropout:
            x *= random.random(x.shape, np.float32) >= work.dropout
            x *= np.float32(1 / (1 - work.dropout))
        if work.targets == "index":
            return x, found
        y = np.zeros((len(found), work.classes), np.float32)
        y[np.arange(len(found)), found] = 1
        return x, y.reshape(len(anchors), -1)

    return lambda: map(make, order.numpy().reshape(-1, work.batch_size))


class Windows(torch.utils.data.Dataset):
    def __init__(self, work: Workload, frames: torch.Tensor, labels: torch.Tensor) -> None:
        self.work, self.frames, self.labels = work, frames.numpy(), labels.numpy()

    @staticmethod
    def around(array: np.ndarray, anchor: int, count: int) -> np.ndarray:
        first = anchor - count // 2
        if 0 <= first <= len(array) - count:
            return array[first : first + count]
        return array[np.arange(first, first + count).clip(0, len(array) - 1)]

    def __getitem__(self, anchor: int) -> tuple:
        return self.around(self.frames, anchor, self.work.window), self.around(
            self.labels, anchor, self.work.target_frames
        )


def dataloader_batches(work: Workload, order: torch.Tensor) -> Batches:
    """Workers cut the windows; dropout and one-hot targets are left to the GPU, which is quicker."""
    loader = torch.utils.data.DataLoader(
        Windows(work, *work.tensors("cpu")),
        work.batch_size,
        sampler=order.tolist(),
        num_workers=max(len(os.sched_getaffinity(0)) - 2, 1),
        pin_memory=True,
        persistent_workers=True,
    )
    return lambda: (finish(work, x.cuda(non_blocking=True), y.cuda(non_blocking=True)) for x, y in loader)
