"""Long lists of names, such as a pack's ids, held in a few bytes each."""

import hashlib
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

BLOCK_NAMES = 1024


class CompressedNames(Sequence[str]):
    """Names without NUL, in compressed blocks. Going through them in order inflates each block once."""

    def __init__(self, blocks: Iterable[tuple[int, bytes]]) -> None:
        """Each block comes with its number of names."""
        self.blocks = list(blocks)
        self._firsts = [0, *accumulate(count for count, _ in self.blocks)]
        self._latest: tuple[int, list[str]] = (-1, [])

    @classmethod
    def of_encoded(cls, blocks: Iterable[Sequence[bytes]]) -> Self:
        return cls((len(block), zlib.compress(b"\0".join(block), 1)) for block in blocks)

    @classmethod
    def joined(cls, lists: Iterable["CompressedNames"]) -> Self:
        return cls(chain.from_iterable(names.blocks for names in lists))

    def _block(self, number: int) -> list[str]:
        return zlib.decompress(self.blocks[number][1]).decode(errors="replace").split("\0")

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(self._block, range(len(self.blocks))))

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        number = bisect_right(self._firsts, place) - 1
        if (latest := self._latest)[0] != number:
            latest = self._latest = number, self._block(number)
        return latest[1][place - self._firsts[number]]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, list | CompressedNames) and len(self) == len(other) and all(map(str.__eq__, self, other))
        )

    def __repr__(self) -> str:
        return f"<{len(self):,} names: {', '.join(map(repr, self[:3]))}{', ...' * (len(self) > 3)}>"


def blocks_of(names: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(names)
    while block := list(islice(rest, BLOCK_NAMES)):
        yield block


def encoded_parts(names: Iterable[str], separator: str) -> Iterator[bytes]:
    """Of the names joined into one text, for a checksum."""
    for number, block in enumerate(blocks_of(names)):
        yield (separator * bool(number) + separator.join(block)).encode(errors="replace")


def digest_of_ids(ids: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for part in encoded_parts(ids, "\n"):
        digest.update(part)
    return digest.hexdigest()[:16]


def names_at(names: Sequence[str], places: NDArray[np.int64]) -> Sequence[str]:
    """Held as `names` are."""
    if not isinstance(names, CompressedNames):
        return [names[place] for place in places.tolist()]
    blocks = (places[at : at + BLOCK_NAMES].tolist() for at in range(0, len(places), BLOCK_NAMES))
    return CompressedNames.of_encoded([names[place].encode() for place in block] for block in blocks)
