"""Slabs from torch's CUDA allocator, filled on torch's current stream.

Memory lent through DLPack would be reused without regard to torch's streams or `record_stream`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import cupy
import torch

from streamer.device.base import Array
from streamer.device.cuda import CudaDevice
from streamer.device.handover.base import BatchForm
from streamer.errors import DeviceError, format_bytes


class TorchSlab:
    def __init__(self, form: BatchForm, rows: int, count: int, device: torch.device) -> None:
        self._form, self._rows = form, rows
        self.pitch = form.pitch(rows)
        self._padded = self.pitch != rows * form.size
        shape = (count * self.pitch,) if self._padded else (count * rows, *form.shape)
        # Made in inference mode, batches delivered after it couldn't take part in training.
        with torch.inference_mode(False):
            self._whole = torch.empty(shape, dtype=getattr(torch, form.dtype), device=device)
        self.memory = self._whole.data_ptr()

    def batches(self) -> Sequence[Array]:
        # unsafe_split gives each batch a version counter of its own.
        form, rows = self._form, self._rows
        batches: Sequence[Array]
        if self._padded:
            model = torch.empty((rows, *form.shape), device="meta")
            model = model.t() if form.transposed else model
            shape, strides = model.shape, model.stride()
            with torch.inference_mode(False):
                batches = [batch.as_strided(shape, strides) for batch in self._whole.unsafe_split(self.pitch)]
        elif form.transposed:
            batches = self._whole.t().unsafe_split(rows, -1)
        else:
            batches = self._whole.unsafe_split(rows)
        return batches

    def renew(self) -> bool:
        return False


class TorchHandover:
    def __init__(self, index: int) -> None:
        if not torch.cuda.is_available():
            raise DeviceError(
                f"the store is on cuda:{index}, but this PyTorch ({torch.__version__}) can't use CUDA. "
                "Install a CUDA build of it, or load the corpus with device='cpu'."
            )
        torch.cuda.init()
        self._index, self._device = index, torch.device("cuda", index)
        # The public call builds a Stream object, which takes longer than making a small batch.
        raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream)
        self.current_stream: Callable[[], object] = partial(raw_stream, index)
        self._last_stream = cupy.cuda.Stream.null

    def allocate(self, form: BatchForm, rows: int, count: int) -> TorchSlab:
        try:
            return TorchSlab(form, rows, count, self._device)
        except torch.OutOfMemoryError:
            need = f"The next batches need {format_bytes(count * rows * form.nbytes)}."
            raise CudaDevice(self._index).out_of_memory(need) from None

    @contextmanager
    def launching(self) -> Iterator[None]:
        with cupy.cuda.Device(self._index):
            stream = self._last_stream
            if stream.ptr != self.current_stream():
                stream = self._last_stream = cupy.cuda.Stream.from_external(torch.cuda.current_stream(self._index))
            with stream:
                yield
