"""Reads text files, whole or a block at a time, as `streamer.text` decodes them."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from streamer.errors import DataError, format_bytes
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.io.limits import MAX_LINE_BYTES, MAX_LIST_BYTES
from streamer.text import decode_head, decode_text, describe_stray_byte, encoding_of, is_utf8, plain_text

BLOCK_BYTES = 2 << 20


def read_text(session: FileSession, file: File) -> str:
    if file.size > MAX_LIST_BYTES:
        raise DataError(f"{file.path} is over {format_bytes(MAX_LIST_BYTES)}, too large for a text list. Split it")
    # The start is looked at first, so that a large binary file is refused unread.
    is_binary = b"\0" in (head := session.peek(file, 0, HEAD_BYTES)) and "\0" in decode_head(head)
    if is_binary or "\0" in (text := decode_text(session.peek(file, 0, file.size), file.path)):
        raise DataError(f"{file.path} is binary or damaged, but text was expected.")
    return text


def byte_blocks(session: FileSession, file: File) -> Iterator[bytes]:
    for offset in range(0, file.size, BLOCK_BYTES):
        yield bytes(session.read(file, offset, min(BLOCK_BYTES, file.size - offset)))


def text_blocks(session: FileSession, file: File) -> Iterator[str]:
    """Whole lines, each with its line end. The first block beyond ASCII settles the encoding of the whole file."""
    encoding, line = "utf_8", 1
    first: tuple[int, bytes] | None = None
    try:
        for data in _whole_lines(session, file):
            if first is None:
                encoding = "utf_8" if is_utf8(data) else "cp1252"
                first = None if data.isascii() else (line, data)
            elif encoding != "utf_8" and not data.isascii() and is_utf8(data):
                encoding, (line, data) = "utf_8", first  # so the stray byte lay back there
            if text := plain_text(data.decode(encoding)):
                yield text if text.endswith("\n") else text + "\n"
            line += text.count("\n")
    except UnicodeDecodeError as error:
        raise DataError(describe_stray_byte(error, file.path, line)) from None


def _whole_lines(session: FileSession, file: File) -> Iterator[bytes]:
    """UTF-16 and UTF-32 come as UTF-8, so that their line ends can be found."""
    encoding, held = encoding_of(session.peek(file, 0, HEAD_BYTES)), b""
    decoder = None if encoding in ("utf_8", "cp1252") else codecs.getincrementaldecoder(encoding)()
    for number, block in enumerate(byte_blocks(session, file), 1):
        is_last = number * BLOCK_BYTES >= file.size
        data = held + (decoder.decode(block, is_last).encode() if decoder else block)
        # A carriage return near the end may be the start of a longer line end.
        end = len(data) if is_last else data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, len(data.rstrip(b"\r"))) + 1
        if len(held := data[end:]) > MAX_LINE_BYTES:
            raise DataError(f"{file.path} has a line of over {format_bytes(MAX_LINE_BYTES)}, so it is no usable text")
        yield data[:end]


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
