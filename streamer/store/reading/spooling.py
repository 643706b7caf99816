"""Gives random access to records that can only be decoded in large parts, by decoding them once to disk."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from streamer.errors import DataError, examples
from streamer.formats import Records, as_float32
from streamer.formats.arrays import raw_codec
from streamer.io.files import File, FileSession
from streamer.kernels.tiles import starts_of

logger = logging.getLogger("streamer")


@dataclass
class _Decoding:
    """Writes whole stored matrices as float32, one after another."""

    records: Records
    # The numbers of those that can't be decoded. Their room is left as zeros.
    failed: list[int]

    def __call__(self, session: FileSession, file: File, out: BinaryIO) -> None:
        for number in range(len(self.records)):
            record = self.records[number]
            left = 4 * record.stored_rows * record.stored_width
            with suppress(DataError):
                for block in record.codec.blocks(session, record):
                    left -= out.write(as_float32(block).tobytes())
            if left:
                self.failed.append(number)
            while left > 0:
                left -= out.write(bytes(min(left, 1 << 16)))


def with_random_access(records: Records) -> Records:
    """The same sequences. One that can't be decoded stays as it is, to be reported when it is read."""
    slow = np.flatnonzero(np.array([codec.is_costly for codec in records.codecs])[records.table["codec"]])
    slow_files = {records.files[number] for number in np.unique(records.table["file"][slow]).tolist()}
    if paths := [file.path for file in records.files if file.converted or file in slow_files]:
        logger.warning(
            "%s can't be read in pieces, so the frames are streamed from a temporary copy. "
            "`streamer pack` makes a file that needs none.",
            examples(paths, 1),
        )
    if not len(slow):
        return records

    table, files = records.table.copy(), list(records.files)
    slow = slow[np.argsort(table["file"][slow], kind="stable")]
    with FileSession() as session:
        for chosen in np.split(slow, np.flatnonzero(np.diff(table["file"][slow])) + 1):
            # The sequences of a packed array are parts of one matrix.
            places = np.stack([table["codec"][chosen], table["offset"][chosen]], axis=1)
            _, firsts, matrix = np.unique(places, axis=0, return_index=True, return_inverse=True)
            stored = records.take(chosen[firsts], 0, table["rows"][chosen[firsts]])
            decoding = _Decoding(stored, [])
            files.append(session.convert(stored[0].file, decoding))
            offsets = starts_of(4 * stored.table["stored_rows"] * stored.table["stored_width"])
            sound = ~np.isin(matrix, decoding.failed)
            table["file"][chosen[sound]], table["codec"][chosen[sound]] = len(files) - 1, len(records.codecs)
            table["offset"][chosen[sound]] = offsets[matrix[sound]]
    return replace(records, table=table, files=files, codecs=[*records.codecs, raw_codec(np.dtype("<f4"))])
