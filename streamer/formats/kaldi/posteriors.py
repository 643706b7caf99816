"""Kaldi posteriors: for each frame, pairs of a class and its weight. They are read as dense soft targets."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.limits import MAX_WIDTH
from streamer.formats.records import Codec, DamagedError, Fault, Record, ScanRequest
from streamer.io.files import File, FileSession, require_bytes
from streamer.text import as_name

# Every number is written behind a byte that gives its size.
SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])

_GROUP = re.compile(rb"\[([^\[\]]*)\]")
_CLASS = re.compile(rb"-?[0-9]{1,18}")


class PosteriorPairs(NamedTuple):
    """The classes and weights of one sequence, with the frame of each pair."""

    frames: int
    frame: NDArray[np.integer]
    classes: NDArray[np.integer]
    weights: NDArray[np.floating]

    def width(self) -> int:
        for place in np.flatnonzero((self.classes < 0) | (self.classes >= MAX_WIDTH))[:1]:
            raise DataError(
                f"class {self.classes[place]} at frame {self.frame[place]} is out of range: "
                f"posteriors may have classes from 0 to {MAX_WIDTH - 1:,}"
            )
        return int(self.classes.max(initial=0)) + 1

    def dense(self, width: int) -> NDArray[np.float32]:
        for place in np.flatnonzero(self.classes >= width)[:1]:
            raise DataError(
                f"class {self.classes[place]} at frame {self.frame[place]} is out of range: expected 0 to "
                f"{width - 1:,}. Correct the posteriors or `classes`"
            )
        dense = np.zeros((self.frames, width), np.float32)
        with np.errstate(all="ignore"):  # what isn't finite is reported with its place later
            np.add.at(dense, (self.frame, self.classes), self.weights.astype(np.float32))
        return dense


def parse_binary(session: FileSession, file: File, offset: int, frames: int) -> tuple[PosteriorPairs, int]:
    """The pairs from the first frame's count at `offset` on, and where they end."""
    size = 20 * frames + 5
    while len(sizes := (data := session.peek(file, offset, size))[::5]) == sizes.count(4) and len(data) == size:
        size *= 4
    run = len(sizes) - len(sizes.lstrip(b"\4"))
    numbers = np.frombuffer(data, SIZED_INT, min(run, len(data) // 5))["value"]

    # Each count says where the next one is. Doubling the stride finds them all with no loop over frames.
    end = len(numbers)
    following = np.append(np.arange(end) + 1 + 2 * np.where(numbers < 0, end, numbers.astype(np.int64)), end + 1)
    following = np.append(following.clip(max=end + 1), end + 1)
    counts = np.zeros(1, np.int64)
    while len(counts) <= frames:
        counts, following = np.concatenate([counts, following[counts]]), following[following]
    if counts[frames] != end:
        require_bytes(file, offset + 5 * end, 5 if counts[frames] > end else 0)
        raise DamagedError(f"the posteriors at byte {offset:,} are damaged, or aren't in single precision")

    pairs = np.delete(numbers, counts[:frames]).reshape(-1, 2)
    frame = np.repeat(np.arange(frames), numbers[counts[:frames]])
    return PosteriorPairs(frames, frame, pairs[:, 0], pairs[:, 1].view("<f4")), offset + 5 * end


def parse_text(line: bytes) -> PosteriorPairs:
    groups = [group.split() for group in _GROUP.findall(line)]
    if rest := _GROUP.sub(b"", line).strip():
        raise DataError(f"expected posteriors such as [ 7 0.5 8 0.5 ], found {as_name(rest[:40])!r}")
    words = [word for group in groups for word in group]
    if any(len(group) % 2 for group in groups) or not are_pairs(words):
        place = next(place for place, group in enumerate(groups) if not are_pairs(group))
        found = as_name(b" ".join(groups[place])[:40])
        raise DataError(f"expected pairs of a class and a weight at frame {place}, found {found!r}")
    frame = np.repeat(np.arange(len(groups)), np.array([len(group) // 2 for group in groups], np.intp))
    classes, weights = list(map(int, words[::2])), list(map(float, words[1::2]))
    return PosteriorPairs(len(groups), frame, np.array(classes, np.int64), np.array(weights))


def are_floats(words: list[bytes]) -> bool:
    try:
        list(map(float, words))
    except ValueError:
        return False
    return True


def are_pairs(words: list[bytes]) -> bool:
    return len(words) % 2 == 0 and all(map(_CLASS.fullmatch, words[::2])) and are_floats(words[1::2])


@dataclass(frozen=True)
class Posteriors(Codec):
    """Reads posteriors as dense rows. A record's width starts as the fewest classes that do, and may be raised."""

    # The bytes of the line, if they are text.
    text_size: int | None = None

    seekable = False
    is_sparse = True

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        if self.text_size is None:
            pairs = parse_binary(session, record.file, record.offset, record.stored_rows)[0]
        else:
            pairs = parse_text(bytes(session.read(record.file, record.offset, self.text_size)))
        return pairs.dense(record.stored_width)[start:stop]


def to_entry(
    pairs: PosteriorPairs, id: str, file: File, offset: int, codec: Posteriors, request: ScanRequest
) -> Record | Fault:
    try:
        if request.role != "labels":
            raise DataError("found posteriors, which can only be `labels`")
        return Record.whole(id, file, codec, offset, (pairs.frames, pairs.width()))
    except DataError as error:
        return Fault.at(file.path, id, error)
