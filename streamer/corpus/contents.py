"""The sequences of a corpus and their tracks, joined and checked."""

from dataclasses import dataclass, replace
from typing import Self, cast

from streamer.corpus.tracks import FileTrack, HostTrack, Integers, Track
from streamer.formats import Records


@dataclass(frozen=True)
class Contents:
    """What a `Corpus` holds. Every track has the same sequences, in the same order."""

    # `frames`, and `labels` if there are any.
    tracks: dict[str, Track]
    speakers: list[str] | None
    skipped: dict[str, str]
    on_error: str
    # Lists, labels, speakers and classes.
    other_files: tuple[str, ...] = ()

    @property
    def frames(self) -> FileTrack:
        return cast(FileTrack, self.tracks["frames"])

    @property
    def labels(self) -> HostTrack | None:
        return cast(HostTrack | None, self.tracks.get("labels"))

    @property
    def records(self) -> Records:
        """Those of the frames, which also give the sequences their ids and lengths."""
        return self.frames.records

    @property
    def starts(self) -> Integers:
        """Each sequence's first frame, then the number of frames."""
        return self.frames.starts

    @property
    def paths(self) -> list[str]:
        """Of every file that the corpus was made from."""
        return [*(file.path for file in self.records.files), *self.other_files]

    def take(self, sequences: Integers, start: Integers | int = 0, rows: Integers | None = None) -> Self:
        """Some of the sequences, each cut to `rows` frames from `start`."""
        rows = self.records.rows[sequences] if rows is None else rows
        tracks = {name: track.take(sequences, start, rows) for name, track in self.tracks.items()}
        return replace(self, tracks=tracks, speakers=self.speakers and [self.speakers[i] for i in sequences.tolist()])
