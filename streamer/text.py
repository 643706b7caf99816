"""Decoding of text files as editors on any system save them, and the spelling of names."""

import json
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain

from streamer.errors import DataError, StreamerError

_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE | re.ASCII)
# Not the tab, the line ends, the escape of colour codes, or the end mark of DOS.
_CONTROL_CODE = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1f]")
# Marks that take no room, and get into files through copying and joining.
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u202a\u202c"
_WORD_BEYOND_ASCII = re.compile(rb"(?<![^\s,;|])[^\s,;|\x80-\xff]*+[\x80-\xff][^\s,;|]*")


def encoding_of(start: bytes, rest: Iterable[bytes] = ()) -> str:
    """The one encoding of a file. One word of UTF-8 settles it, so that a stray byte is an error and garbles none."""
    # Despite its module, this looks only at the byte-order mark and the NULs. Many binary files pass for bare UTF-32.
    if (encoding := json.detect_encoding(start)) not in ("utf-8", "utf-32-le", "utf-32-be"):
        return encoding
    return "utf-8" if any(map(_has_utf8_word, chain([start], rest))) else "cp1252"


def _has_utf8_word(data: bytes) -> bool:
    """Beyond ASCII. Two letters of Windows-1252 may be valid UTF-8 by chance, but a whole word hardly ever is."""
    words = () if data.decode(errors="ignore").isascii() else _WORD_BEYOND_ASCII.finditer(data)
    return any(word[0].decode(errors="ignore").encode() == word[0] for word in words)


def decode_text(data: bytes, path: str, error_type: type[StreamerError] = DataError) -> str:
    """A whole file, without byte-order marks, with plain line ends and spaces."""
    try:
        return plain_text(data.decode(encoding_of(data)))
    except UnicodeDecodeError as error:
        raise error_type(describe_stray_byte(error, path)) from None


def describe_stray_byte(error: UnicodeDecodeError, path: str, first_line: int = 1) -> str:
    line = first_line + plain_text(error.object[: error.start].decode(error.encoding, "replace")).count("\n")
    return (
        f"{path}, line {line:,}: the byte {error.object[error.start]:#04x} doesn't fit the encoding of the rest of "
        "the file. Correct it, or save the whole file as UTF-8."
    )


def decode_head(head: bytes) -> str:
    """A file's first bytes, for telling its format. They may be binary, or end within a character."""
    return plain_text(head.decode(encoding_of(head), "replace"))


def is_text(head: bytes) -> bool:
    return not _CONTROL_CODE.search(decode_head(head))


def as_name(value: object) -> str:
    """An id, speaker or class name. A binary file has no encoding as a whole, so each of its names has its own."""
    if not isinstance(value, bytes):
        return str(value)
    if value.isascii():
        return value.decode()
    return value.decode("utf-8" if _has_utf8_word(value) else "cp1252", "backslashreplace")


def plain_text(text: str) -> str:
    if not text.isascii():
        for mark in _INVISIBLE:
            text = text.replace(mark, "")
        text = text.replace("\xa0", " ")
    if "\r" in text:
        # Python's csv module doubles the carriage return on Windows.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\x1a")


def composed(name: str) -> str:
    """Accents as one character with their letter. macOS may store them as two."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """What stays of a name whatever its letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("#").split())


def is_number(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word))


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The stripped lines that aren't blank, numbered as an editor shows them."""
    stripped = (line.strip() for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]
