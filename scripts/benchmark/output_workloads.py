"""The workloads of named outputs. To add one, subclass `OutputWorkload` and list it in `OUTPUT_WORKLOADS`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch

import streamer

EPSILON = 1e-5

Tracks = dict[str, torch.Tensor]


@dataclass(frozen=True)
class OutputWorkload(ABC):
    """Random tracks, and the same batches made by the loader, by its peers and by a plain loop."""

    frames: int
    sequence_frames: int
    batch_size: int
    widths: dict[str, int]
    # The compiled peer is timed at each of these sizes of a call's output.
    slab_megabytes: tuple[float, ...]
    dataloader_batches: int

    outputs: ClassVar[dict[str, dict]]
    # The loader's keys, in the order of a peer's tuple.
    keys: ClassVar[tuple[str, ...]]
    # An output whose first tap is the anchor.
    anchored: ClassVar[str]
    # The keys that are computed, and so written without being read.
    derived: ClassVar[tuple[str, ...]]

    @abstractmethod
    def anchors(self) -> torch.Tensor:
        """Every frame that is a sample."""

    @abstractmethod
    def expected(self, anchor: int) -> tuple[np.ndarray, ...]:
        """One sample, tap by tap. It shares no code with the contenders."""

    @abstractmethod
    def index(self, tracks: Tracks, anchors: torch.Tensor) -> tuple:
        """A batch in PyTorch, from tracks on the device."""

    @abstractmethod
    def cut(self, anchor: int) -> tuple:
        """What a `Dataset` gives for one sample."""

    def finish(self, *collated: torch.Tensor) -> tuple:
        """What a `DataLoader`'s workers leave to the device, because it is quicker there."""
        return collated

    @cached_property
    def tracks(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        return {name: random.standard_normal((self.frames, width), np.float32) for name, width in self.widths.items()}

    def tensors(self, device: str) -> Tracks:
        return {name: torch.from_numpy(track).to(device) for name, track in self.tracks.items()}

    def store(self, device: str) -> streamer.Store:
        tracks = {name: np.split(track, self.frames // self.sequence_frames) for name, track in self.tracks.items()}
        return streamer.Corpus.from_arrays(tracks.pop("frames"), tracks=tracks).load(device=device)

    def loader(self, store: streamer.Store, framework: str) -> streamer.Loader:
        return streamer.Loader(
            store, outputs=self.outputs, batch_size=self.batch_size, drop_last=True, framework=framework
        )

    def _sample_bytes(self) -> dict[str, int]:
        sample = self.expected(int(self.anchors()[0]))
        return {key: array.nbytes for key, array in zip(self.keys, sample, strict=True)}

    @property
    def bytes_written(self) -> int:
        """For each batch."""
        return self.batch_size * sum(self._sample_bytes().values())

    @property
    def bytes_moved(self) -> int:
        """For each batch: every span read, and every array written."""
        read = sum(size for key, size in self._sample_bytes().items() if key not in self.derived)
        return self.batch_size * read + self.bytes_written

    def check(self, batch: Sequence[Any], anchors: Sequence[int]) -> None:
        """Raise unless the batch holds these anchors' samples, in shape, type and value."""
        wanted = map(np.stack, zip(*map(self.expected, anchors), strict=True))
        for key, found, right in zip(self.keys, batch, wanted, strict=True):
            found = torch.from_dlpack(found).cpu().numpy()
            np.testing.assert_allclose(found, right, rtol=1e-4, atol=1e-4, err_msg=key, strict=True)

    def check_loader(self, loader: streamer.Loader) -> None:
        np.testing.assert_equal(loader.num_samples, len(self.anchors()))
        loader.set_epoch(0)
        for k, batch in zip(range(3), loader, strict=False):
            np.testing.assert_equal(sorted(batch), sorted(self.keys))
            self.check([batch[key] for key in self.keys], loader.index_matrix(k, self.anchored)[:, 0].tolist())


def spans(track: torch.Tensor, starts: torch.Tensor, length: int) -> torch.Tensor:
    """Each span is one row of an overlapping view, so no index is made for its taps."""
    return track.unfold(0, length, 1).mT[starts]


def window_moments(windows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and scale over time."""
    if torch.compiler.is_compiling():  # two plain sums fuse into one loop, without Welford's division for each tap
        mean = windows.mean(1, keepdim=True)
        variance = windows.square().mean(1, keepdim=True) - mean.square()
    else:
        variance, mean = torch.var_mean(windows, 1, correction=0, keepdim=True)
    return mean, (variance + EPSILON).sqrt()


class Forecast(OutputWorkload):
    """A normalised past with its mean and scale, the future, and a second track over both."""

    PAST, FUTURE = 336, 96
    outputs: ClassVar = {
        "past": {
            "offset": -PAST,
            "length": PAST,
            "edge": "drop",
            "transforms": [{"normalize": {"by": "window", "mean": "mean", "scale": "scale"}}],
        },
        "future": {"length": FUTURE, "edge": "drop"},
        "marks": {"track": "marks", "offset": -PAST, "length": PAST + FUTURE, "edge": "drop"},
    }
    keys, anchored, derived = ("past", "mean", "scale", "future", "marks"), "future", ("mean", "scale")

    def anchors(self) -> torch.Tensor:
        return torch.arange(self.PAST, self.frames - self.FUTURE + 1)

    def expected(self, anchor: int) -> tuple[np.ndarray, ...]:
        before, after = list(range(anchor - self.PAST, anchor)), list(range(anchor, anchor + self.FUTURE))
        past = self.tracks["frames"][before].astype(np.float64)
        mean, scale = past.mean(0, keepdims=True), np.sqrt(past.var(0, keepdims=True) + EPSILON)
        normalised = (array.astype(np.float32) for array in ((past - mean) / scale, mean, scale))
        return *normalised, self.tracks["frames"][after], self.tracks["marks"][before + after]

    def index(self, tracks: Tracks, anchors: torch.Tensor) -> tuple:
        starts = anchors - self.PAST
        return self.finish(
            spans(tracks["frames"], starts, self.PAST),
            spans(tracks["frames"], anchors, self.FUTURE),
            spans(tracks["marks"], starts, self.PAST + self.FUTURE),
        )

    def cut(self, anchor: int) -> tuple:
        start, stop, frames = anchor - self.PAST, anchor + self.FUTURE, self.tracks["frames"]
        return frames[start:anchor], frames[anchor:stop], self.tracks["marks"][start:stop]

    def finish(self, past: torch.Tensor, future: torch.Tensor, marks: torch.Tensor) -> tuple:
        mean, scale = window_moments(past)
        return (past - mean) * scale.reciprocal(), mean, scale, future, marks


class Actions(OutputWorkload):
    """The last states of an episode, the actions ahead, and a mask of those that lie inside it."""

    STATES, ACTIONS = 2, 16
    outputs: ClassVar = {
        "state": {"offset": 1 - STATES, "length": STATES, "edge": "repeat"},
        "action": {"track": "action", "length": ACTIONS, "edge": "repeat", "mask": "mask"},
    }
    keys, anchored, derived = ("state", "action", "mask"), "action", ("mask",)

    def anchors(self) -> torch.Tensor:
        return torch.arange(self.frames)

    def expected(self, anchor: int) -> tuple[np.ndarray, ...]:
        first = anchor // self.sequence_frames * self.sequence_frames
        last, ahead = first + self.sequence_frames - 1, range(anchor, anchor + self.ACTIONS)
        return (
            self.tracks["frames"][[max(tap, first) for tap in range(anchor - self.STATES + 1, anchor + 1)]],
            self.tracks["action"][[min(tap, last) for tap in ahead]],
            np.array([tap <= last for tap in ahead]),
        )

    def tensors(self, device: str) -> Tracks:
        taps = {"back": torch.arange(1 - self.STATES, 1), "ahead": torch.arange(self.ACTIONS)}
        return super().tensors(device) | {name: offsets.to(device) for name, offsets in taps.items()}

    def index(self, tracks: Tracks, anchors: torch.Tensor) -> tuple:
        anchors = anchors[:, None]
        first = anchors - anchors % self.sequence_frames
        last, ahead = first + (self.sequence_frames - 1), anchors + tracks["ahead"]
        states = tracks["frames"][(anchors + tracks["back"]).maximum(first)]
        return states, tracks["action"][ahead.minimum(last)], ahead <= last

    def cut(self, anchor: int) -> tuple:
        position, ahead = anchor % self.sequence_frames, np.arange(self.ACTIONS)
        left, states, actions = self.sequence_frames - position, self.tracks["frames"], self.tracks["action"]
        if position >= self.STATES - 1 and left >= self.ACTIONS:
            return states[anchor + 1 - self.STATES : anchor + 1], actions[anchor : anchor + self.ACTIONS], ahead < left
        back = np.arange(1 - self.STATES, 1).clip(min=-position)
        return states[anchor + back], actions[anchor + ahead.clip(max=left - 1)], ahead < left


OUTPUT_WORKLOADS = {
    "forecast": Forecast(26_304, 26_304, 32, {"frames": 321, "marks": 4}, (256, 1024), dataloader_batches=168),
    "actions": Actions(2_000_000, 400, 256, {"frames": 64, "action": 14}, (64, 256), dataloader_batches=512),
}
