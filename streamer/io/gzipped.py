"""Inflates a gzip file."""

import gzip
import zlib
from typing import BinaryIO

from streamer.errors import DataError
from streamer.io.limits import Allowance

SIGNATURE = b"\x1f\x8b\x08"


def inflate(stream: BinaryIO, out: BinaryIO, path: str, size: int) -> None:
    allowance = Allowance(size)
    with gzip.GzipFile(fileobj=stream) as source:
        try:
            while piece := source.read(1 << 20):
                allowance.spend(len(piece), path)
                out.write(piece)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{path} is a truncated or damaged gzip file: {error}") from None
