"""The `.ts` files of the time-series archives: a sequence a line, with its features and its label set off by colons."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError, counted, examples
from streamer.formats.arrays import InMemory, as_float32, raw_codec
from streamer.formats.labels import name_array
from streamer.formats.records import Fault, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.io.texts import text_blocks
from streamer.text import composed, decode_head, is_number

NAME = "ts"

_START = re.compile(r"(?:\s*+[#%].*\n)*+\s*+@(?:problemname|timestamps|univariate|classlabel|data)\s", re.IGNORECASE)

# Each with its number.
_Lines = Iterator[tuple[int, str]]


def matches(file: File, head: bytes) -> bool:
    """The comments at the top may be longer than the head."""
    text = decode_head(head)
    return bool(_START.match(text)) or (file.suffix == ".ts" and text.lstrip().startswith(("#", "%", "@")))


class _TsHeader(NamedTuple):
    """What the lines before `@data` declare."""

    has_labels: bool
    has_targets: bool
    classes: tuple[str, ...]
    width: int | None
    length: int | None


def _lines(session: FileSession, file: File) -> _Lines:
    lines = (line.strip() for block in text_blocks(session, file) for line in block.split("\n")[:-1])
    return ((number, line) for number, line in enumerate(lines, 1) if line and line[0] not in "#%")


def _open(session: FileSession, file: File) -> tuple[_TsHeader, _Lines]:
    tags: dict[str, list[str]] = {}
    for number, line in (lines := _lines(session, file)):
        if not line.startswith("@"):
            raise DataError(f"{file.path}, line {number:,}: expected a tag such as `@data`, found {line[:40]!r}.")
        tag, *words = composed(line).split()
        if tag.lower() == "@data":
            break
        tags[tag.lower()] = words
    if (first := next(lines, None)) is None:
        raise DataError(f"{file.path} has no line `@data`, or nothing after it.")

    def is_true(tag: str) -> bool:
        word = tags.get(tag, ["false"])[:1]
        if not word or word[0].lower() not in ("true", "false"):
            raise DataError(f"{file.path}: expected true or false after `{tag}`.")
        return word[0].lower() == "true"

    def count(tag: str) -> int | None:
        return int(tags[tag][0]) if re.fullmatch("[1-9][0-9]{0,12}", " ".join(tags.get(tag, ()))) else None

    if is_true("@timestamps"):
        raise DataError(
            f"{file.path} has a time with each value. Save it as a table, and open that with `time_column`."
        )
    has_targets = is_true("@targetlabel")
    has_labels = has_targets or is_true("@classlabel")
    if not tags.keys() & {"@classlabel", "@targetlabel"}:
        *features, last = first[1].split(":")
        has_labels = bool(features) and "," not in last and ("," in features[0] or not is_number(last))
    width = 1 if is_true("@univariate") else count("@dimensions") or count("@dimension")
    length = count("@serieslength") if is_true("@equallength") else None
    classes = tuple(dict.fromkeys(tags.get("@classlabel", [])[1:]))
    return _TsHeader(has_labels, has_targets, classes, width, length), chain([first], lines)


def _frames(header: _TsHeader, line: str) -> NDArray[np.float32]:
    fields = line.split(":")
    features = [field.replace("?", "nan").split(",") for field in (fields[:-1] if header.has_labels else fields)]
    if len(features) != (header.width or len(features) or 1):
        wanted = counted(header.width or 1, "feature") + " and a label" * header.has_labels
        raise DataError(f"expected {wanted}, found {counted(len(fields), 'field')}")
    lengths = sorted(set(map(len, features)))
    if len(lengths) > 1:
        raise DataError(f"its features have different lengths, from {lengths[0]:,} to {lengths[-1]:,}")
    if header.length not in (None, lengths[0]):
        raise DataError(f"it has {lengths[0]:,} frames, but `@seriesLength` is {header.length:,}")
    return _numbers(features).T


def _numbers(words: list[list[str]]) -> NDArray[np.float32]:
    try:
        return as_float32(np.array(words, float))
    except ValueError as error:
        raise DataError(f"expected a number, found {str(error).partition(': ')[2][:40]}") from None


def _label(header: _TsHeader, line: str) -> NDArray[Any]:
    word = composed(line.rpartition(":")[2].strip())
    if header.has_targets:
        return _numbers([[word.replace("?", "nan")]])
    if header.classes and word not in header.classes:
        raise DataError(f"its label {word[:40]!r} isn't among those of `@classLabel`, {examples(header.classes, 12)}")
    return name_array([word])


@dataclass(eq=False)
class _TsConversion:
    """Writes the frames as float32, and leaves each sequence's shape, or what is wrong with it, in `shapes`."""

    shapes: list[tuple[int, ...] | str] = field(default_factory=list)

    def __call__(self, session: FileSession, file: File, out: BinaryIO) -> None:
        header, lines = _open(session, file)
        for number, line in lines:
            try:
                frames = _frames(header, line)
            except DataError as error:
                self.shapes.append(f"line {number:,}: {error}")
            else:
                self.shapes.append(frames.shape)
                out.write(frames.tobytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return _TsConversion, ()


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    prefix = f"{file.stem}/" * request.among_files
    header, lines = _open(session, file)
    if request.role == "labels":
        yield from _scan_labels(file, header, lines, request, prefix)
        return
    if header.has_labels and request.track is None:
        request.report.label_files.append(file.path)
    spooled, offset = session.convert(file, conversion := _TsConversion()), 0
    shapes, conversion.shapes = conversion.shapes, []
    for place, shape in enumerate(shapes):
        if isinstance(shape, str):
            yield Fault.at(file.path, f"{prefix}{place}", shape)
        else:
            yield Record.or_fault(f"{prefix}{place}", spooled, raw_codec(np.dtype(np.float32)), offset, shape)
            offset += 4 * shape[0] * shape[1]


def _scan_labels(
    file: File, header: _TsHeader, lines: _Lines, request: ScanRequest, prefix: str
) -> Iterator[Record | Fault]:
    if not header.has_labels:
        raise DataError(f"{file.path} declares no labels.")
    codec = InMemory()
    known = dict.fromkeys(request.report.classes if isinstance(request.report.classes, tuple) else ())
    for place, (number, line) in enumerate(lines):
        try:
            codec.arrays.append(_label(header, line))
        except DataError as error:
            yield Fault.at(file.path, f"{prefix}{place}", f"line {number:,}: {error}")
        else:
            yield Record.whole(f"{prefix}{place}", file, codec, len(codec.arrays) - 1, (1,))
    if not header.has_targets:
        names = header.classes or sorted({label.item() for label in codec.arrays})
        request.report.classes = tuple(known | dict.fromkeys(names))
