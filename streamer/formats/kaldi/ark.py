"""Kaldi archives: keys, each followed by a binary or text object."""

import codecs
import re
from collections import deque
from collections.abc import Iterator

from streamer.errors import DataError
from streamer.formats.kaldi import binary, text
from streamer.formats.records import DamagedError, Fault, Record, ScanRequest
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.io.texts import byte_blocks, recode_text, text_blocks
from streamer.text import as_name, decode_head, is_text

NAME = "Kaldi ark"

# An empty compressed matrix leaves four NULs before the next key, and joined files leave byte-order marks.
_GAP = re.compile(rb"(?:[\s\0\x1a]|\xef\xbb\xbf)*")
_KEY = re.compile(rb"([^\0- \x7f]+)(?:[ \t]|(?=[\r\n])|\Z)")
_BINARY_START = re.compile(rb"(?:[^\0- ]+ )?\0B")
_KEYLESS_START = re.compile(rb"\0B|\s*\[\s")
_TEXT_START = re.compile(r"\s*(?:\S+[ \t]+)?\[(?:[\s\]]|$|[-+]?[0-9.]+[\s\]])")
_LATER_ENTRY = re.compile(rb"[!-~] \0B(?:[FD][MV] |CM[23]? |\x04)")
LONGEST_KEY = 1024
_SEARCHED_BYTES = 16 << 20


def is_binary(head: bytes) -> bool:
    return bool(_BINARY_START.match(head))


def starts_with_bracket(head: bytes) -> bool:
    return bool(_TEXT_START.match(decode_head(head)))


def locate(session: FileSession, file: File, id: str, offset: int, request: ScanRequest) -> tuple[Record | Fault, int]:
    head = session.peek(file, offset, binary.LONGEST_HEADER)
    if head.startswith(binary.MARK):
        return binary.locate(session, file, id, offset, head, request)
    if head.startswith(b"PKL\x80"):
        raise DamagedError("found a pickle, which is never loaded. Store a Kaldi matrix")
    return text.locate(session, file, id, offset, request)


def check_encoding(session: FileSession, file: File) -> None:
    """Refuse a text archive in two encodings, so that its words can be decoded where they lie."""
    if is_binary(session.peek(file, 0, HEAD_BYTES)) or all(map(bytes.isascii, byte_blocks(session, file))):
        return
    if not any(binary.MARK in block for block in byte_blocks(session, file)):
        deque(text_blocks(session, file), 0)


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    head = session.peek(file, 0, HEAD_BYTES)
    if not is_binary(head) and (b"\0" in head or not head.removeprefix(codecs.BOM_UTF8).isascii()) and is_text(head):
        file = session.convert(file, recode_text)
    else:
        check_encoding(session, file)
    offset = len(codecs.BOM_UTF8) if session.peek(file, 0, 3) == codecs.BOM_UTF8 else 0
    keyless = bool(_KEYLESS_START.match(session.peek(file, offset, 64)))
    if request.role != "labels" and not is_binary(head) and b"[" not in session.peek(file, offset, HEAD_BYTES):
        raise DataError(
            f"{file.path} is text, but no Kaldi archive or scp: expected a key and a matrix in [ ], "
            f"found {decode_head(head).strip()[:40]!r}."
        )
    while True:
        if keyless:
            id, keyless = file.stem, False
        elif found := _next_key(session, file, offset):
            id, offset = found
        else:
            return
        try:
            entry, offset = locate(session, file, id, offset, request)
        except DamagedError as error:
            raise DataError(Fault.at(file.path, id, error).message) from None
        except DataError as error:
            if _LATER_ENTRY.search(session.peek(file, offset, _SEARCHED_BYTES)):
                problem = "its header is damaged: the size that it gives runs over later entries"
                raise DataError(Fault.at(file.path, id, problem).message) from None
            yield Fault.at(file.path, id, error)
            return
        if offset >= file.size and isinstance(entry, Record) and entry.codec.is_text and is_binary(head):
            entry = Fault.at(file.path, id, "the archive is truncated just after this key")
        yield entry


def _next_key(session: FileSession, file: File, offset: int) -> tuple[str, int] | None:
    """The next key and where its object starts, or None at the end of the file."""
    while data := session.peek(file, offset, LONGEST_KEY):
        gap = _GAP.match(data)
        if gap and gap.end():
            offset += gap.end()
        elif (key := _KEY.match(data)) and key.end() < LONGEST_KEY:
            return as_name(key[1]), offset + key.end()
        else:
            raise DataError(f"{file.path} is damaged: expected a key at byte {offset:,}, found {data[:16]!r}.")
    return None
