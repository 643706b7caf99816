"""Reads text files, whole or a block at a time, as `streamer.text` decodes them."""

import codecs
from collections.abc import Iterator
from typing import BinaryIO

from streamer.errors import DataError, format_bytes
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.io.limits import MAX_LINE_BYTES, MAX_LIST_BYTES
from streamer.text import decode_text, decode_word, plain_text, wide_encoding

BLOCK_BYTES = 2 << 20


def read_text(session: FileSession, file: File) -> str:
    if file.size > MAX_LIST_BYTES:
        raise DataError(f"{file.path} is over {format_bytes(MAX_LIST_BYTES)}, too large for a text list. Split it")
    # The start is looked at first, so that a large binary file is refused unread.
    for size in dict.fromkeys([min(HEAD_BYTES, file.size), file.size]):
        if "\0" in (text := decode_text(session.peek(file, 0, size))):
            raise DataError(f"{file.path} is binary or damaged, but text was expected.")
    return text


def text_blocks(session: FileSession, file: File) -> Iterator[str]:
    """Whole lines, each with its line end."""
    codec = wide_encoding(session.peek(file, 0, 16))
    decoder = codecs.getincrementaldecoder(codec)("replace") if codec else None
    held = b""
    for offset in range(0, file.size, BLOCK_BYTES):
        data = bytes(session.read(file, offset, min(BLOCK_BYTES, file.size - offset)))
        is_last = offset + BLOCK_BYTES >= file.size
        data = held + (decoder.decode(data, is_last).encode() if decoder else data)
        # A carriage return near the end may be the start of a longer line end.
        end = len(data) if is_last else data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, len(data.rstrip(b"\r"))) + 1
        if len(held := data[end:]) > MAX_LINE_BYTES:
            raise DataError(f"{file.path} has a line of over {format_bytes(MAX_LINE_BYTES)}, so it is no usable text")
        if text := plain_text(decode_word(data[:end])):
            yield text if text.endswith("\n") else text + "\n"


def recode_text(session: FileSession, file: File, out: BinaryIO) -> None:
    """A conversion to UTF-8 with plain line ends and spaces."""
    for text in text_blocks(session, file):
        out.write(text.encode())
