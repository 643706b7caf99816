"""The engine's softmax and its loss."""

import math

import numpy as np

from streamer.device import Array
from streamer.engine.arrays import ArrayOperations
from streamer.engine.checks import describe, number, whole_number
from streamer.engine.interface import IGNORED_LABEL
from streamer.errors import ConfigError, DataError


class SoftmaxOperations(ArrayOperations):
    """The softmax and the cross-entropy loss of an `Engine`."""

    def softmax(self, a: Array, groups: int = 1, out: Array | None = None) -> Array:
        """Over the last axis, or over each of its `groups` equal parts."""
        return self._softmax(a, groups, out, log=False)

    def log_softmax(self, a: Array, groups: int = 1, out: Array | None = None) -> Array:
        """The logarithm of `softmax`, which stays finite where that is rounded to zero."""
        return self._softmax(a, groups, out, log=True)

    def _softmax(self, a: Array, groups: int, out: Array | None, log: bool) -> Array:
        self._check.input("a", a)
        classes = _classes("a", a, groups)
        out = self._result_like(out, a, a=a)
        if not a.size:
            return out
        if a.ndim != 2 and a.flags.c_contiguous and out.flags.c_contiguous:
            parts = [(a.reshape(-1, a.shape[-1]), out.reshape(-1, a.shape[-1]))]
        elif a.ndim == 1:
            parts = [(a[None], out[None])]
        else:  # kernels take two axes before the classes
            parts = [(a[at], out[at]) for at in np.ndindex(a.shape[: -3 if groups == 1 else -2])]
        for source, result in parts:
            self._kernels.softmax(source, result, (len(source), math.prod(source.shape[1:]) // classes, classes), log)
        return out

    def softmax_cross_entropy(
        self,
        logits: Array,
        targets: Array,
        groups: int = 1,
        out: tuple[Array | None, Array | None] | None = None,
        *,
        scale: float = 1.0,
        check: bool = True,
    ) -> tuple[Array, Array]:
        """`(loss, gradient)`: each sample's loss, summed over its groups, and the gradient of `loss.sum()`.

        Logits are (B, groups * C) or (B, T, C). Targets are one-hot or soft, with the logits' shape, or integers,
        one a group. An index of -100 or a group of zeros is ignored. `scale` multiplies both results.
        Checking indices waits for the device; with `check=False`, any that is out of range is ignored.
        """
        self._check.input("logits", logits)
        classes = _classes("logits", logits, groups)
        if logits.ndim != 2 and (logits.ndim, groups) != (3, 1):
            raise DataError(
                f"logits: expected shape (B, groups * C), or (B, T, C) without groups, found {logits.shape}."
            )
        shape = (len(logits), math.prod(logits.shape[1:]) // classes, classes)
        scale = number("scale", scale)
        targets = self._targets(targets, logits, shape, check)
        if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
            raise ConfigError(f"out: expected a pair of arrays, (loss, gradient), found {describe(out)}.")
        loss, gradient = out or (None, None)
        gradient = self._result_like(gradient, logits, logits=logits)
        self._check.apart("the gradient", gradient, targets=targets)
        loss = self._result(loss, shape[:1], logits=logits, targets=targets, gradient=gradient)
        if logits.size:
            self._kernels.cross_entropy(logits, targets, loss, gradient, shape, scale)
        else:
            with self.activate():
                loss[...] = 0
        return loss, gradient

    def _targets(self, targets: Array, logits: Array, shape: tuple[int, int, int], check: bool) -> Array:
        self._check.on_device("targets", targets)
        if targets.dtype.kind not in "iu":
            self._check.input("targets that are not integers", targets, logits.shape)
            return targets
        rows, groups, classes = shape
        if targets.shape != (rows, groups) and (targets.shape, groups) != ((rows,), 1):
            expected = (rows,) if groups == 1 else (rows, groups)
            hint = " One-hot targets need the engine's dtype." if targets.shape == logits.shape else ""
            raise DataError(f"targets: expected indices of shape {expected}, one a group, found {targets.shape}.{hint}")
        labels = targets if targets.dtype == np.int64 else self.asarray(targets)
        labels = labels[:, None] if labels.ndim == 1 else labels
        if check and labels.size and not self._kernels.labels_are_valid(labels, classes):
            found = self.to_numpy(labels)
            row, group = np.argwhere(((found < 0) | (found >= classes)) & (found != IGNORED_LABEL))[0]
            raise DataError(
                f"targets: expected classes from 0 to {classes - 1:,}, or {IGNORED_LABEL} to ignore one, "
                f"found {found[row, group]} in row {row:,}."
            )
        return labels


def _classes(name: str, array: Array, groups: int) -> int:
    groups = whole_number("groups", groups, 1)
    if not array.ndim or not array.shape[-1] or array.shape[-1] % groups:
        raise DataError(f"{name}: expected a last axis of {groups} * C scores, found shape {array.shape}.")
    return int(array.shape[-1]) // groups
