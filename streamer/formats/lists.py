"""Small text lists: speakers by id, and class names."""

from collections.abc import Sequence

from streamer.errors import DataError
from streamer.formats.files import Session
from streamer.formats.paths import expand_paths
from streamer.text import decode_text, numbered_lines


def _read_lines(path: str) -> list[tuple[int, str]]:
    with Session() as session:
        file, _ = session.open(path)
        text = decode_text(bytes(session.read(file, 0, file.size)))
    if "\0" in text:
        raise DataError(f"{path} is binary, but a text list was expected.")
    return numbered_lines(text)


def read_speakers(paths: str | Sequence[str]) -> dict[str, str]:
    """Kaldi's utt2spk: lines of an id and its speaker."""
    speakers: dict[str, str] = {}
    for path, _ in expand_paths(paths):
        for number, line in _read_lines(path):
            fields = line.split()
            if len(fields) != 2:
                raise DataError(
                    f"{path}, line {number}: expected an id and a speaker with space between, as in utt2spk, "
                    f"found {line[:80]!r}."
                )
            id, speaker = fields
            if speakers.setdefault(id, speaker) != speaker:
                raise DataError(
                    f"{path}, line {number}: duplicate id {id!r}, with speakers {speakers[id]!r} and {speaker!r}."
                )
    return speakers


def read_class_names(path: str) -> tuple[str, ...]:
    """One name a line, or a symbol table whose lines are a name and its id."""
    lines = [line for found, _ in expand_paths(path) for _, line in _read_lines(found)]
    rows = [line.split() for line in lines]
    if all(len(row) == 2 for row in rows):
        names = {row[1]: row[0] for row in rows}
        if names.keys() == set(map(str, range(len(rows)))):
            return tuple(names[str(number)] for number in range(len(rows)))
    return tuple(lines)
