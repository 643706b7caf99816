"""The batches of one torch storage, and the proof that nothing refers to them any more.

Making and dropping two tensors takes longer than the GPU needs for a small batch, so it pays to hand the
same tensors out again. That is safe only if each way of reaching or altering one is ruled out:

- a Python reference, weak reference or attribute shows on the Python object;
- a derived view, `detach` or `.data` shows in the storage's count of users;
- autograd, a DLPack capsule, `requires_grad_` or a change of shape or data shows in the C++ tensor.

Asking torch for that last part, property by property, costs as much as a new tensor. So the C++ object's
bytes are compared with those it was made with. That needs no knowledge of their layout, and `watched_bytes`
checks it against the installed torch before it is relied on.
"""

import sys
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import sub
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streamer.device.base import Array
from streamer.device.handover.base import BatchForm, Parts

# What the size of c10::TensorImpl may be.
_PLAUSIBLE_SIZES = range(160, 257, 8)


def stream_finder(index: int) -> Callable[[], object]:
    """The public call builds a Stream object, which takes longer than making a small batch."""
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream)
    return partial(raw_stream, index)


def split_batches(form: BatchForm, rows: int, count: int, device: torch.device) -> Sequence[Array]:
    """Batches in one new storage. Each has a version counter of its own, and isn't a view to autograd."""
    dtype, pitch = getattr(torch, form.dtype), form.pitch(rows)
    # Made in inference mode, batches delivered after it couldn't take part in training.
    with torch.inference_mode(False):
        if pitch == rows * form.size:
            whole = torch.empty((count * rows, *form.shape), dtype=dtype, device=device)
            batches: Sequence[Array] = whole.t().unsafe_split(rows, -1) if form.transposed else whole.unsafe_split(rows)
            return batches
        whole = torch.empty(count * pitch, dtype=dtype, device=device)
        model = whole[: rows * form.size].view(rows, *form.shape)
        model = model.t() if form.transposed else model
        storage, shape, strides = whole.untyped_storage(), model.shape, model.stride()
        return [whole.new_empty(0).set_(storage, batch * pitch, shape, strides) for batch in range(count)]


def split_parts(flat: Array, parts: Parts, transposed: bool) -> list[Array]:
    """As `split_batches`, for batches that differ in shape."""
    with torch.inference_mode(False):
        pieces = flat.unsafe_split_with_sizes(list(map(sub, [*parts.starts[1:], flat.numel()], parts.starts)))
        batches = list(map(torch.Tensor.as_strided_, pieces, parts.shapes, parts.strides))
        return [batch.t_() for batch in batches] if transposed else batches


class TensorWatch:
    """Remembers the state of tensors that nobody else has seen yet."""

    def __init__(self, batches: Sequence[Array], tensor_bytes: int) -> None:
        # Asking each tensor for its attributes takes long. A dict that is replaced shows in its reference count.
        self._batches, self._attributes = batches, list(map(vars, batches))
        self.storage = batches[0].untyped_storage()
        addresses = np.array([batch._cdata for batch in batches])
        self._objects = _objects_from(int(addresses.min()), int(addresses.max()), tensor_bytes)
        self._places = addresses - addresses.min()
        self._pristine = self._state()

    def _state(self) -> tuple[object, ...]:
        return (
            torch._C._storage_Use_Count(self.storage._cdata),
            sys.getrefcount(self.storage),
            sum(map(sys.getrefcount, self._batches)),
            sum(map(sys.getrefcount, self._attributes)),
            any(map(weakref.getweakrefcount, self._batches)) or any(self._attributes),
            set(map(type, self._batches)),
            self._objects[self._places].tobytes(),
        )

    def untouched(self) -> bool:
        return self._state() == self._pristine


def _objects_from(lowest: int, highest: int, size: int) -> NDArray[np.void]:
    """A read-only array whose item i is the tensor object at address `lowest + i`. Only those indexed are read."""
    layout = {"shape": (highest - lowest + 1,), "strides": (1,), "typestr": f"|V{size}"}
    return np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": (lowest, True), **layout}))


def _swap_data(x: Array) -> Array:
    old, x.data = x.data, x.clone()
    return old


def _touch_last_field(x: Array) -> None:
    torch._C._set_neg(x, True)  # one of the dispatch keys


_TOUCHES: tuple[Callable[[Array], Any], ...] = (
    lambda x: x,
    lambda x: x[0],
    lambda x: x.untyped_storage(),
    lambda x: torch.utils.dlpack.to_dlpack(x),
    lambda x: x.requires_grad_().ndim,
    lambda x: x.t_().ndim,
    lambda x: x.as_strided_(x.shape, x.stride(), 1).ndim,
    _swap_data,
)


@cache
def watched_bytes() -> int | None:
    """How much of a tensor must be compared to notice every kind of touch; None if that fails with this torch."""

    def noticed(touch: Callable[[Array], Any], width: int, size: int) -> bool:
        batches = split_batches(BatchForm("float32", (width,), False), 2, 2, torch.device("cpu"))
        watch = TensorWatch(batches, size)
        _kept = touch(batches[0])
        return not watch.untouched()

    try:
        with torch.inference_mode(False):
            size = next((size for size in _PLAUSIBLE_SIZES if noticed(_touch_last_field, 8, size)), None)
            return size if size and all(noticed(touch, width, size) for touch in _TOUCHES for width in (8, 3)) else None
    except (AttributeError, RuntimeError, TypeError):  # the private calls have changed
        return None
