"""The conversion that inflates a gzip file."""

import gzip
import zlib
from typing import TYPE_CHECKING, BinaryIO

from streamer.errors import DataError
from streamer.io.limits import Allowance

if TYPE_CHECKING:
    from streamer.io.files import File, FileSession

SIGNATURE = b"\x1f\x8b\x08"


def inflate(session: "FileSession", file: "File", out: BinaryIO) -> None:
    allowance = Allowance(file.size)
    with gzip.GzipFile(fileobj=session.stream(file)) as source:
        try:
            while piece := source.read(1 << 20):
                allowance.spend(len(piece), file.path)
                out.write(piece)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{file.path} is a truncated or damaged gzip file: {error}") from None
