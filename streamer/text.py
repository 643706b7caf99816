"""Decoding of text files as editors on any system save them."""

import codecs
import re
import unicodedata

_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE | re.ASCII)
# Not the tab, the line ends, the escape of colour codes, or the end mark of DOS.
_CONTROL_CODE = re.compile(rb"[\0-\x08\x0e-\x19\x1c-\x1f]")
# Marks that take no room, and get into files through copying and joining.
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u202a\u202c"


def wide_encoding(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 codec that a file's first bytes call for, if any."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    start = head[:16]
    if len(start) >= 4:
        for codec, letters, zeros in (
            ("utf-16-le", start[0::2], start[1::2]),
            ("utf-16-be", start[1::2], start[0::2]),
        ):
            if not any(zeros) and all(letter >= 9 for letter in letters):
                return codec
    return None


def is_text(head: bytes) -> bool:
    return bool(wide_encoding(head) or not _CONTROL_CODE.search(head))


def decode_word(data: bytes) -> str:
    """UTF-8 if it is valid, else Windows-1252."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def as_name(value: object) -> str:
    """An id, speaker or class name that was stored as text, bytes or a number."""
    return decode_word(value) if isinstance(value, bytes) else str(value)


def decode_text(data: bytes) -> str:
    """A whole file, without byte-order marks, with plain line ends and spaces."""
    codec = wide_encoding(data)
    return plain_text(data.decode(codec, errors="replace") if codec else decode_word(data))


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
