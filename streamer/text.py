"""Decoding of text files as editors on any system save them."""

import codecs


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
    text = data.decode(codec, errors="replace") if codec else decode_word(data)
    text = text.replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The stripped lines that aren't blank, numbered as an editor shows them."""
    stripped = (line.strip() for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]
