"""What the options say about a text table's lines, which is then not guessed."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

from streamer.errors import DataError
from streamer.formats.records import ScanRequest
from streamer.formats.tables.rows import split_lines
from streamer.io.files import File, FileSession
from streamer.io.limits import MAX_LINE_BYTES
from streamer.io.texts import text_blocks

# Enough for the longest preambles that instruments write.
SAMPLE_LINES = 300


@dataclass(frozen=True)
class TextLines:
    """A text table's lines. Those of `skip_rows` are emptied, so that the others keep their numbers."""

    file: File
    encoding: str | None
    # Counted from 0.
    skipped: Container[int]
    # No line is skipped from here on.
    skip_stop: int

    @classmethod
    def of(cls, file: File, request: ScanRequest) -> Self:
        if isinstance(skip := request.skip_rows or 0, int):
            return cls(file, request.encoding, range(skip), skip)
        return cls(file, request.encoding, frozenset(skip), max(skip) + 1)

    def blocks(self, session: FileSession) -> Iterator[str]:
        first = 0
        for text in text_blocks(session, self.file, self.encoding):
            if first < self.skip_stop:
                lines = text.split("\n")
                text = "\n".join("" if number in self.skipped else line for number, line in enumerate(lines, first))
                first += len(lines) - 1
            yield text

    def sample(self, session: FileSession, count: int) -> tuple[list[str], bool]:
        """The lines from the first, of which at most `count` aren't skipped, and whether more may follow."""
        lines: list[str] = []
        for text in self.blocks(session):
            for line in text.split("\n", count + self.skip_stop)[:-1]:
                count -= len(lines) not in self.skipped
                lines.append(line)
                if not count:
                    return lines, True
            if sum(map(len, lines)) > MAX_LINE_BYTES // 4:
                return lines, True
        return lines, False


def given_header(lines: list[str], delimiter: str, header: tuple[int, ...]) -> tuple[list[str], int]:
    """The names, and the number of lines before the rows. As in pandas, `header` doesn't count empty lines."""
    rows = [row for row in split_lines(lines, delimiter) if lines[row[0]].strip(" \t".replace(delimiter, ""))]
    if max(header) >= len(rows):
        raise DataError(f"`header` names line {max(header):,}, but the last is {len(rows) - 1:,}, counted from 0")
    levels = zip_longest(*(rows[number][1] for number in header), fillvalue="")
    names = ["_".join(filter(None, map(str.strip, parts))) for parts in levels]
    return names, rows[max(header) + 1][0] if max(header) + 1 < len(rows) else len(lines)


def from_header(lines: list[str], header: tuple[int, ...] | str | None) -> list[str]:
    """Without the lines above a header that is given."""
    return list(filter(str.strip, lines))[min(header) :] if isinstance(header, tuple) else lines
