"""Files of `torch.save`. Only tensors and plain containers are loaded, and no code that a file names is run."""

import pickle
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.extras import import_extra
from streamer.formats.hdf5.datasets import UnusableMember
from streamer.formats.hdf5.matlab import scan_variables
from streamer.formats.members import NamesMember, RefusedMember, spool_members
from streamer.formats.records import Fault, Member, Record, ScanRequest, reporting
from streamer.io.files import File, FileSession
from streamer.io.limits import Allowance

NAME = "PyTorch"

# A zip file whose first entry is the pickle.
_SIGNATURE = re.compile(rb"PK\x03\x04.{26}[^/\0]*/data\.pkl", re.DOTALL)
# What an entry counts for, so that lists that hold each other over and over come to an end.
_ENTRY_BYTES = 1000


def matches(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head))


def _load(session: FileSession, file: File) -> Iterator[tuple[str, NDArray[Any] | Member]]:
    torch = import_extra("torch", "torch", f"{file.path} is a PyTorch file, and")
    allowance = Allowance(file.size)

    def flatten(path: str, value: Any) -> Iterator[tuple[str, NDArray[Any] | Member]]:
        allowance.spend(_ENTRY_BYTES, file.path)
        if isinstance(value, torch.Tensor):
            allowance.spend(4 * value.numel(), file.path)
            if value.layout != torch.strided or value.is_quantized or value.is_nested:
                yield path, UnusableMember("it is a sparse, quantized or nested tensor. Save a plain one")
            else:  # NumPy lacks most of the narrow floats
                yield (
                    path,
                    (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy(force=True),
                )
        elif isinstance(value, int | float) or _is_list_of(value, (int, float, bool)):
            yield path, np.array(value)
        elif isinstance(value, str) or _is_list_of(value, (str,)):
            yield path, NamesMember(file, [value] if isinstance(value, str) else list(value))
        elif isinstance(value, dict | list | tuple):
            for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from flatten(f"{path}/{name}" if path else str(name), inner)
        else:
            yield path, RefusedMember(f"expected a tensor, found {type(value).__name__}")

    with reporting(f"{file.path} is a damaged PyTorch file, or no file of tensors", (Exception,)):
        stream = session.stream(file)
        stream.seek(0)
        try:
            content = torch.load(stream, map_location="cpu", weights_only=True, mmap=False)
        except pickle.UnpicklingError:
            raise DataError(
                f"{file.path} holds objects other than tensors, which are never unpickled. "
                "Save a tensor, or a dict or a list of tensors"
            ) from None
        yield from flatten(file.stem if isinstance(content, torch.Tensor) else "", content)


def _is_list_of(value: Any, types: tuple[type, ...]) -> bool:
    return isinstance(value, list | tuple) and all(type(each) in types for each in value)


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    members = spool_members(session, file, _load)
    if list(members) == [file.stem] and request.key is None:
        request = replace(request, key=file.stem)
    return scan_variables(session, file, members, request)
