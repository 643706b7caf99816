"""Combines the scores that a multi-frame model gives for each frame."""

import sys
from numbers import Integral

import numpy as np

from streamer.device import Array
from streamer.errors import ConfigError


def average_predictions(scores: Array, target_frames: int, target_offset: int | None = None) -> Array:
    """(frames, C) from one sequence's (frames, T * C) or (frames, T, C) scores, in the same framework.

    Each frame gets the mean over the rows that predict it, or NaN if none does.
    """
    if not isinstance(target_frames, Integral) or target_frames < 1:
        raise ConfigError(f"target_frames: expected a whole number from 1, found {target_frames!r}.")
    if not isinstance(target_offset, Integral | None):
        raise ConfigError(f"target_offset: expected a whole number, found {target_offset!r}.")
    offset = -(target_frames // 2) if target_offset is None else target_offset

    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None and isinstance(scores, torch.Tensor):
        xp, cast, is_float = torch, torch.Tensor.to, scores.is_floating_point()
    elif jax is not None and isinstance(scores, jax.Array):
        xp, cast, is_float = jax.numpy, jax.numpy.astype, scores.dtype.kind not in "biu"
    else:
        xp = sys.modules["cupy"] if type(scores).__module__.startswith("cupy") else np
        try:
            scores = xp.asarray(scores)
        except ValueError:
            raise ConfigError("expected one sequence's scores as an array, found rows of differing lengths.") from None
        cast, is_float = xp.ndarray.astype, scores.dtype.kind not in "biu"
    shape = tuple(scores.shape)
    if not (len(shape) == 2 and shape[1] % target_frames == 0) and not (len(shape) == 3 and shape[1] == target_frames):
        raise ConfigError(
            f"expected scores of shape (frames, {target_frames} * C) or (frames, {target_frames}, C), found {shape}."
        )

    frames, classes = shape[0], shape[-1] // (target_frames if len(shape) == 2 else 1)
    wide = cast(scores, xp.float64 if scores.dtype == xp.float64 else xp.float32).reshape(
        frames, target_frames, classes
    )
    sums = xp.zeros_like(wide[:, 0])
    counts = xp.zeros_like(sums[:, :1])
    for slot in range(target_frames):
        shift = offset + slot
        first, stop = max(shift, 0), min(frames + shift, frames)
        if first < stop and hasattr(sums, "at"):  # JAX's arrays can't be changed
            sums = sums.at[first:stop].add(wide[first - shift : stop - shift, slot])
            counts = counts.at[first:stop].add(1)
        elif first < stop:
            sums[first:stop] += wide[first - shift : stop - shift, slot]
            counts[first:stop] += 1
    means = xp.where(counts > 0, sums / counts.clip(1, None), float("nan"))
    return cast(means, scores.dtype) if is_float else means
