"""Subsets and splits of a corpus."""

import hashlib
from collections.abc import Iterable
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from streamer.corpus.contents import Contents
from streamer.errors import ConfigError, DataError, counted, examples, suggestion


def subset(contents: Contents, ids: Iterable[str] | None, speakers: Iterable[str] | None) -> Contents:
    if ids is None and speakers is None:
        raise ConfigError("subset needs `ids`, `speakers` or both.")
    chosen = np.ones(len(contents.records), bool)
    if ids is not None:
        chosen &= _members(contents.records.ids, ids, "id", contents.skipped)
    if speakers is not None:
        chosen &= _members(_speakers(contents), speakers, "speaker", {})
    if not chosen.any():
        raise DataError("the subset is empty: no sequence has the ids and speakers asked for.")
    return contents.take(np.flatnonzero(chosen))


def split(contents: Contents, fraction: float, by: str, seed: int) -> tuple[Contents, Contents]:
    if not isinstance(fraction, Real) or not 0 < fraction < 1:
        raise ConfigError(f"fraction: expected a number between 0 and 1, found {fraction!r}.")
    if not isinstance(seed, Integral):
        raise ConfigError(f"seed: expected a whole number, found {seed!r}.")
    if by == "time":
        return _split_by_time(contents, fraction)
    if by not in ("sequence", "speaker"):
        raise ConfigError(f"by: expected 'sequence', 'speaker' or 'time', found {by!r}.")

    names = contents.records.ids if by == "sequence" else _speakers(contents)
    # A hash, unlike a random generator, ranks a name the same whatever the file order or NumPy version.
    ranked = sorted(set(names), key=lambda name: hashlib.blake2b(ascii((int(seed), name)).encode()).digest())
    if len(ranked) < 2:
        raise ConfigError(f"can't split {counted(len(ranked), by)} in two. Split with by='time'.")
    held_out = _members(names, ranked[: min(max(round(fraction * len(ranked)), 1), len(ranked) - 1)], by, {})
    return contents.take(np.flatnonzero(~held_out)), contents.take(np.flatnonzero(held_out))


def _split_by_time(contents: Contents, fraction: float) -> tuple[Contents, Contents]:
    lengths = contents.records.rows
    tails = np.minimum(np.rint(lengths * fraction).astype(np.int64), lengths - 1)
    cut = np.flatnonzero(tails)
    if not len(cut):
        raise ConfigError(f"the sequences are too short to hold out {fraction} of any. Split with by='sequence'.")
    heads = lengths - tails
    return contents.take(np.arange(len(lengths)), 0, heads), contents.take(cut, heads[cut], tails[cut])


def _speakers(contents: Contents) -> list[str]:
    if contents.speakers is None:
        raise ConfigError("this corpus has no speakers. Open it with `speakers`.")
    return contents.speakers


def _members(names: list[str], wanted: Iterable[str], noun: str, skipped: dict[str, str]) -> NDArray[np.bool_]:
    asked = dict.fromkeys(map(str, wanted if np.iterable(wanted) and not isinstance(wanted, str) else [wanted]))
    known = set(names)
    if unknown := [name for name in asked if name not in known]:
        first = unknown[0]
        hint = f" {first!r} was left out: {skipped[first]}." if first in skipped else suggestion(first, names)
        raise DataError(f"the corpus has no {noun} {examples(unknown)}.{hint}")
    return np.array([name in asked for name in names])
