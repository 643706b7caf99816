"""Reads text files, whole or a block at a time, as `streamer.text` decodes them."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from streamer.errors import DataError, format_bytes
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.io.limits import MAX_LINE_BYTES, MAX_LIST_BYTES
from streamer.text import decode_head, decode_text, describe_stray_byte, encoding_of, plain_text

BLOCK_BYTES = 2 << 20


def read_text(session: FileSession, file: File) -> str:
    if file.size > MAX_LIST_BYTES:
        raise DataError(f"{file.path} is over {format_bytes(MAX_LIST_BYTES)}, too large for a text list. Split it")
    # The start is looked at first, so that a large binary file is refused unread.
    is_binary = b"\0" in (head := session.peek(file, 0, HEAD_BYTES)) and "\0" in decode_head(head)
    if is_binary or "\0" in (text := decode_text(session.peek(file, 0, file.size), file.path)):
        raise DataError(f"{file.path} is binary or damaged, but text was expected.")
    return text


def byte_blocks(session: FileSession, file: File, overlap: int = 0) -> Iterator[bytes]:
    for offset in range(0, file.size, BLOCK_BYTES):
        yield bytes(session.read(file, offset, min(BLOCK_BYTES + overlap, file.size - offset)))


def _decoded_blocks(session: FileSession, file: File) -> Iterator[str]:
    """Naming the encoding may take a pass over the file, so it waits for a block that isn't plain ASCII."""
    for block in (blocks := byte_blocks(session, file)):
        if block.isascii() and b"\0" not in block:
            yield block.decode()
        else:
            # With an overlap, each word is seen whole.
            encoding = encoding_of(session.peek(file, 0, HEAD_BYTES), byte_blocks(session, file, overlap=HEAD_BYTES))
            yield from codecs.iterdecode(chain([block], blocks), encoding)


def text_blocks(session: FileSession, file: File, encoding: str | None = None) -> Iterator[str]:
    """Whole lines, each with its line end."""
    line, held = 1, ""
    blocks = codecs.iterdecode(byte_blocks(session, file), encoding) if encoding else _decoded_blocks(session, file)
    try:
        for block in blocks:
            # A carriage return near the end may be the start of a longer line end.
            end = held.rfind("\n") + 1 or held.rfind("\r", 0, len(held.rstrip("\r"))) + 1
            if len(held) - end > MAX_LINE_BYTES:
                raise DataError(
                    f"{file.path} has a line of over {format_bytes(MAX_LINE_BYTES)}, so it is no usable text"
                )
            if text := plain_text(held[:end]):
                yield text
            line, held = line + text.count("\n"), held[end:] + block
    except UnicodeError as error:
        if encoding or not isinstance(error, UnicodeDecodeError):
            raise DataError(f"{file.path} doesn't fit encoding={encoding!r}: {error}") from None
        raise DataError(describe_stray_byte(error, file.path, line + plain_text(held).count("\n"))) from None
    if text := plain_text(held):
        yield text if text.endswith("\n") else text + "\n"


def recode_text(session: FileSession, file: File, out: BinaryIO) -> None:
    """A conversion to UTF-8 with plain line ends and spaces."""
    for text in text_blocks(session, file):
        out.write(text.encode())


def read_until(session: FileSession, file: File, offset: int, end: re.Pattern[bytes]) -> tuple[bytes, bool]:
    """The bytes before the first match of `end`, and whether there was one."""
    size = 512
    while True:
        data = session.peek(file, offset, size)
        if match := end.search(data):
            return data[: match.start()], True
        if len(data) < size:
            return data, False
        size *= 4
