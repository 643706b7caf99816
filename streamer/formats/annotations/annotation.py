"""What every source of annotations gives: named intervals of one recording, not yet placed on its frames."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Seconds(float):
    """A time, as against a count of frames."""


class Annotation(NamedTuple):
    """One named interval. An instant has the duration 0."""

    onset: Seconds | int
    duration: Seconds | int
    name: str
    # Its number in its source.
    place: int


@dataclass
class Annotations:
    """The annotations of one recording, or the reason why they can't be read."""

    id: str
    # The option and the key that held them.
    source: str
    entries: list[Annotation] = field(default_factory=list)
    problem: str | None = None

    def where(self, entry: Annotation) -> str:
        return f"{self.source}, entry {entry.place}"
