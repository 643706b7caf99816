"""Decoding of text files as editors on any system save them, and the spelling of names."""

import re
import unicodedata
from functools import lru_cache

from streamer.errors import DataError, StreamerError

_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE | re.ASCII)
# Not the tab, the line ends, the escape of colour codes, or the end mark of DOS.
_CONTROL_CODE = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1f]")
# Marks that take no room, and get into files through copying and joining.
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u202a\u202c"
_WORD_BEYOND_ASCII = re.compile(rb"\xef\xbb\xbf|(?<![^\s,;|])[^\s,;|\x80-\xff]*+[\x80-\xff][^\s,;|]*")


def is_utf8(data: bytes) -> bool:
    """Whether text is meant as UTF-8: all of it is valid, or one word beyond ASCII is, which is hardly ever chance."""
    try:
        data.decode()
    except UnicodeDecodeError:
        words = () if data.decode(errors="ignore").isascii() else _WORD_BEYOND_ASCII.finditer(data)
        return any(word[0].decode(errors="ignore").encode() == word[0] for word in words)
    return True


def encoding_of(data: bytes) -> str:
    """UTF-8 is not put to the library's vote, which takes a short or damaged file of it for Windows-1252."""
    if b"\0" not in data[:2] and data[:1] < b"\xfe" and is_utf8(data):
        return "utf_8"
    # The rest shows in the first four bytes, which many files share. Half a surrogate pair would rule UTF-16 out.
    return _other_encoding(re.sub(rb"[\xd8-\xdf]", b"a", data[:4]))


@lru_cache(maxsize=1024)
def _other_encoding(sample: bytes) -> str:
    from charset_normalizer import from_bytes  # slow to import, and most corpora don't need it

    # Almost any bytes are valid UTF-16 in either order, so without a byte-order mark the NULs have to allow it.
    unmarked = "utf_16_le" if sample[1:4:2] == b"\0\0" else "utf_16_be" if sample[:4:2] == b"\0\0" else "cp1252"
    # No threshold, since rows of numbers and symbols look like noise to the library.
    best = from_bytes(sample, threshold=1e9, cp_isolation=["utf_16", "utf_32", unmarked]).best()
    return best.encoding if best else "utf_8"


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
    if isinstance(value, bytes):
        return value.decode("utf_8" if is_utf8(value) else "cp1252", "backslashreplace")
    return str(value)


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
