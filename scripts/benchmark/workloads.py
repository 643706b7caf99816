"""The workloads: random frames, the bytes that a batch must move, and a check of any contender's batches."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

import streamer

# Drawing billions of values would take longer than the benchmark, so the data repeats after this many
# frames or so. Every contender still holds a full-size copy.
DISTINCT_VALUES = 1 << 24


@dataclass(frozen=True)
class Workload:
    frames: int
    features: int
    window: int
    batch_size: int
    targets: str = "index"
    classes: int = 2000
    target_frames: int = 1
    dropout: float = 0.0
    dtype: str = "float32"
    stored: str = "float32"
    layout: str = "flat"
    edge: str = "repeat"
    dilation: int = 1
    sequence_frames: int = 800

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The frames and labels that repeat. Dense labels have `classes` columns."""
        rows = min(DISTINCT_VALUES // self.features, self.frames) // self.sequence_frames * self.sequence_frames
        random = np.random.default_rng(0)
        frames = random.standard_normal((rows, self.features), np.float32)
        if self.targets == "dense":
            return frames, random.standard_normal((rows, self.classes), np.float32)
        return frames, random.integers(self.classes, size=rows, dtype=np.int32)

    def corpus(self) -> streamer.Corpus:
        starts = np.arange(self.frames // self.sequence_frames) * self.sequence_frames % len(self.distinct[0])
        frames, labels = ([array[i : i + self.sequence_frames] for i in starts.tolist()] for array in self.distinct)
        return streamer.Corpus.from_arrays(
            frames, labels=labels, classes=None if self.targets == "dense" else self.classes
        )

    def store(self, device: str) -> streamer.Store:
        return self.corpus().load(device=device, dtype=self.stored)

    def loader(self, store: streamer.Store, framework: str, **more: Any) -> streamer.Loader:
        names = ("window", "batch_size", "targets", "target_frames", "dropout", "dtype", "layout", "edge", "dilation")
        return streamer.Loader(store, framework=framework, **{name: getattr(self, name) for name in names}, **more)

    def tensors(self, device: str) -> tuple[torch.Tensor, torch.Tensor]:
        """The whole corpus as one long sequence, for the peers."""
        frames, labels = (torch.from_numpy(array).to(device) for array in self.distinct)
        repeats = -(-self.frames // len(frames))
        return frames.repeat(repeats, 1)[: self.frames], labels.long().repeat(repeats)[: self.frames]

    @property
    def bytes_written(self) -> int:
        """For each sample."""
        size = getattr(torch, self.dtype).itemsize
        return self.window * self.features * size + self.target_frames * (
            8 if self.targets == "index" else self.classes * size
        )

    @property
    def bytes_moved(self) -> int:
        """For each batch: windows and labels read, and x and y written."""
        windows = self.window * self.features * getattr(torch, self.stored).itemsize
        labels = self.target_frames * (4 * self.classes if self.targets == "dense" else 2)  # class ids are int16
        return self.batch_size * (windows + labels + self.bytes_written)

    def check(self, batch: tuple[Any, Any], anchors: np.ndarray, within_sequences: bool) -> None:
        """Raise unless the batch holds these anchors' windows, with dropout, and their targets."""
        x, y = (torch.from_dlpack(array)[:4096].cpu().double().numpy() for array in batch)
        anchors = anchors[:4096, None]
        first = anchors // self.sequence_frames * self.sequence_frames if within_sequences else 0
        last = first + self.sequence_frames - 1 if within_sequences else self.frames - 1
        frames, labels = self.distinct

        taps = anchors + (np.arange(self.window) - self.window // 2) * self.dilation
        windows = frames[taps.clip(first, last) % len(frames)] / (1 - self.dropout)
        if self.edge == "zero":
            windows[taps != taps.clip(first, last)] = 0
        windows = (windows.transpose(0, 2, 1) if self.layout == "channels" else windows).reshape(x.shape)
        np.testing.assert_allclose(x[x != 0], windows[x != 0], rtol=1e-2, atol=1e-6)
        np.testing.assert_allclose((x[windows != 0] == 0).mean(), self.dropout, atol=0.01)

        taps = anchors + np.arange(self.target_frames) - self.target_frames // 2
        targets = labels[taps.clip(first, last) % len(labels)]
        if self.targets == "one_hot":
            counted = (taps == taps.clip(first, last)) | (not within_sequences)
            targets = (targets[..., None] == np.arange(self.classes)) & counted[..., None]
        np.testing.assert_array_equal(y, targets.reshape(y.shape))

    def check_loader(self, loader: streamer.Loader) -> None:
        loader.set_epoch(0)
        for k, batch in zip(range(3), loader, strict=False):
            self.check(batch, loader.index_matrix(k)[:, self.window // 2], within_sequences=True)


WORKLOADS = {
    "paper": Workload(1_100_000, 123, 15, 128, "one_hot", classes=183, target_frames=15, dropout=0.2),
    "hybrid": Workload(10_000_000, 40, 11, 256, "one_hot", dropout=0.2),
    "course": Workload(36_000_000, 28, 61, 1024),
    "large": Workload(36_000_000, 80, 31, 8192, dropout=0.1, dtype="bfloat16"),
}
