"""Named arrays that lie in a file as plain bytes, or that a library can only load all at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.arrays import InMemory, check_type, raw_codec
from streamer.formats.labels import name_array
from streamer.formats.records import Member, Record, ScanRequest
from streamer.io.files import File, FileSession, require_bytes
from streamer.io.limits import Allowance

# Gives each array of a file with its path. A member stands for what is no plain array. It must pickle.
LoadArrays = Callable[[FileSession, File], Iterator[tuple[str, NDArray[Any] | Member]]]


@dataclass(frozen=True)
class RawMember:
    """An array whose values lie row after row in a file."""

    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def record(self, id: str, request: ScanRequest) -> Record:
        check_type(self.dtype, request)
        record = Record.whole(id, self.file, raw_codec(self.dtype), self.offset, self.shape, request.time_axis)
        require_bytes(self.file, self.offset, record.stored_rows * record.stored_width * self.dtype.itemsize)
        return record


class NamesMember(NamedTuple):
    """Ids or class names. As frames it has no shape, so it is never chosen."""

    file: File
    names: list[str]
    shape: tuple[int, ...] = ()
    dtype: None = None

    def record(self, id: str, request: ScanRequest) -> Record:
        check_type(np.dtype(str), request)
        return Record.whole(id, self.file, InMemory(name_array(self.names)), 0, (len(self.names),))


class RefusedMember(NamedTuple):
    """Something other than an array. It has no shape, so it is read only if it is named."""

    problem: str
    shape: tuple[int, ...] = ()
    dtype: None = None

    def record(self, id: str, request: ScanRequest) -> Record:
        raise DataError(self.problem)


@dataclass(eq=False)
class _ArraysConversion:
    """Writes a file's arrays one after another, and leaves where they lie in `members`."""

    load: LoadArrays
    members: dict[str, Member] = field(default_factory=dict)

    def __call__(self, session: FileSession, file: File, out: BinaryIO) -> None:
        offset, allowance = 0, Allowance(file.size)
        for path, array in self.load(session, file):
            if isinstance(array, np.ndarray):
                allowance.spend(array.nbytes, file.path)
                self.members[path] = RawMember(file, offset, array.shape, array.dtype)
                offset += out.write(array.tobytes())
            else:
                self.members[path] = array

    def __reduce__(self) -> tuple[Any, ...]:
        return _ArraysConversion, (self.load,)


def spool_members(session: FileSession, file: File, load: LoadArrays) -> dict[str, Member]:
    """The arrays go to temporary disk space, so only one file's are in memory at a time."""
    spooled = session.convert(file, conversion := _ArraysConversion(load))
    members, conversion.members = conversion.members, {}
    return {
        path: replace(each, file=spooled) if isinstance(each, RawMember) else each for path, each in members.items()
    }
