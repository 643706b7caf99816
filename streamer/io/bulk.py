"""Reads many ranges of local files in one call that doesn't hold the GIL.

From Python, each small file costs four handovers of the GIL, so threads only slow each other and the training loop.
"""

import ctypes
import os
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.io.files import READ_FLAGS, File, FileSession
from streamer.io.native import compiled, row_addresses
from streamer.io.remote import is_url
from streamer.threads import Pool

Integers = NDArray[np.int64]

# Fewer reads than this aren't worth compiling the loop for.
_LEAST_BULK_READS = 16
# Requests spend their time waiting, so many go at once, whatever their size.
REMOTE_THREADS = 16

_AT_EMPTY_PATH, _SIZE_AND_MTIME = 0x1000, 0x240
_READ = np.dtype([(name, "i8") for name in ("path", "into", "size", "offset", "file_size", "modified", "is_done")])

# statx, since its struct is the same on every processor. After a failed open, the other calls fail harmlessly.
_FILL = f"""
%Read = type {{i8*, i8*, i64, i64, i64, i64, i64}}
%Status = type {{[40 x i8], i64, [64 x i8], i64, i32, [132 x i8]}}
@no_path = private constant i8 0
declare i32 @open(i8*, i32, ...)
declare i64 @pread(i32, i8*, i64, i64)
declare i32 @statx(i32, i8*, i32, i32, %Status*)
declare i32 @close(i32)
declare i8* @memcpy(i8*, i8*, i64)

define i32 @fill(i8* %buffer, i8* %head, i64 %head_size, %Read* %first, %Read* %end, i64 %is_strict) {{
entry:
    %status = alloca %Status
    %size_at = getelementptr %Status, %Status* %status, i64 0, i32 1
    %seconds_at = getelementptr %Status, %Status* %status, i64 0, i32 3
    %fraction_at = getelementptr %Status, %Status* %status, i64 0, i32 4
    call i8* @memcpy(i8* %buffer, i8* %head, i64 %head_size)
    br label %loop
loop:
    %row = phi %Read* [%first, %entry], [%next, %advance]
    %read = load %Read, %Read* %row
    {" ".join(f"%{name} = extractvalue %Read %read, {place}" for place, name in enumerate(_READ.names or ()))}
    store i64 -1, i64* %size_at
    %file = call i32 (i8*, i32, ...) @open(i8* %path, i32 {READ_FLAGS | getattr(os, "O_CLOEXEC", 0)})
    %count = call i64 @pread(i32 %file, i8* %into, i64 %size, i64 %offset)
    call i32 @statx(i32 %file, i8* @no_path, i32 {_AT_EMPTY_PATH}, i32 {_SIZE_AND_MTIME}, %Status* %status)
    call i32 @close(i32 %file)

    %size_now = load i64, i64* %size_at
    %seconds = load i64, i64* %seconds_at
    %fraction = load i32, i32* %fraction_at
    %whole = mul i64 %seconds, 1000000000
    %nanoseconds = zext i32 %fraction to i64
    %modified_now = add i64 %whole, %nanoseconds
    %got_all = icmp eq i64 %count, %size
    %has_size = icmp eq i64 %size_now, %file_size
    %has_time = icmp eq i64 %modified_now, %modified
    %is_same = and i1 %has_size, %has_time
    %succeeded = and i1 %got_all, %is_same
    %word = zext i1 %succeeded to i64
    %is_done_at = getelementptr %Read, %Read* %row, i64 0, i32 6
    store i64 %word, i64* %is_done_at
    %is_lenient = icmp eq i64 %is_strict, 0
    %goes_on = or i1 %succeeded, %is_lenient
    br i1 %goes_on, label %advance, label %fail
advance:
    %next = getelementptr %Read, %Read* %row, i64 1
    %is_last = icmp eq %Read* %next, %end
    br i1 %is_last, label %done, label %loop
done:
    ret i32 0
fail:
    ret i32 1
}}
"""


def can_read_in_bulk(files: Sequence[File]) -> bool:
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx") and all(file.is_plain for file in files)


class BulkReader:
    """Reads from a list of plain local files. What fails is left to a `FileSession`, which names the cause."""

    def __init__(self, files: Sequence[File]) -> None:
        # Takes a buffer, the address and size of what is copied to its start, and the two ends of some `listed` reads.
        # If its last argument is 1, it fails at the first read that does.
        self.fill = compiled(_FILL, "fill")
        paths = [os.fsencode(file.path) + b"\0" for file in files]
        self._paths = np.frombuffer(b"".join(paths), np.uint8)
        self._path_addresses = row_addresses(self._paths, np.cumsum([0, *map(len, paths)]))
        self._sizes, self._times = np.array([(file.size, file.modified) for file in files]).T

    def listed(self, addresses: Integers, sizes: Integers, files: Integers, offsets: Integers) -> NDArray[np.void]:
        """Reads for `fill`. It sets `is_done` for those that get all their bytes, from a file that hasn't changed."""
        reads = np.zeros(len(files), _READ)
        reads["path"], reads["into"] = self._path_addresses[files], addresses
        reads["size"], reads["offset"] = sizes, offsets
        reads["file_size"], reads["modified"] = self._sizes[files], self._times[files]
        return reads

    def read(
        self, buffer: NDArray[np.uint8], at: Integers, sizes: Integers, files: Integers, offsets: Integers
    ) -> NDArray[np.bool_]:
        """Says which of the reads are done."""
        start = buffer.ctypes.data
        reads = self.listed(start + at, sizes, files, offsets)
        self.fill(*map(ctypes.c_int64, (start, start, 0, reads.ctypes.data, reads.ctypes.data + reads.nbytes, 0)))
        return reads["is_done"].astype(bool)


def read_ranges(files: Sequence[File], buffer: NDArray[np.uint8], reads: Integers) -> None:
    """`reads` has rows of: byte in the buffer, size, file, and offset in it. The files may be anywhere."""
    if len(reads) >= _LEAST_BULK_READS and can_read_in_bulk(files):
        reads = reads[~BulkReader(files).read(buffer, *reads.T)]

    def read(some: Integers) -> None:
        with FileSession() as session:
            for at, size, file, offset in some.tolist():
                session.read_into(files[file], offset, buffer.data[at : at + size])

    if any(is_url(file.path) for file in files):
        with Pool("read") as pool:
            pool.map(read, np.array_split(reads, min(REMOTE_THREADS, len(reads))))
    else:
        read(reads)
