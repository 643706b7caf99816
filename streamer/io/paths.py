"""From files, folders, globs, URLs and Kaldi specifiers to a list of paths."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence

from streamer.errors import DataError, suggestion
from streamer.io import remote
from streamer.io.locations import ZARR_METADATA, joined

_SPECIFIER = re.compile(r"(?:(?:ark|scp|b|t|bg|n?(?:o|s|cs|p)),)*(?:ark|scp|b|t|bg|n?(?:o|s|cs|p)):")

# From a folder and the names of its visible files to those that are wanted.
Chooser = Callable[[str, list[str]], list[str]]


def refuse_command(location: str) -> None:
    if location.rstrip().endswith("|") or location == "-":
        raise DataError(
            f"{location!r} is a shell pipe or standard input, which is never run or read. "
            "Write its output to an archive, and name that"
        )


def expand_paths(entries: str | Sequence[str], choose: Chooser) -> Iterator[tuple[str, str | None]]:
    """Absolute paths in order, each with `ark` or `scp` if a specifier said which it is."""
    for entry in [entries] if isinstance(entries, str) else entries:
        kind = None
        if match := _SPECIFIER.match(entry):
            kinds = {"ark", "scp"}.intersection(match.group()[:-1].split(","))
            if len(kinds) == 2:
                raise DataError(f"{entry!r} is a specifier for writing. Name either the ark or the scp.")
            if kinds:
                kind, entry = kinds.pop(), entry[match.end() :]
        refuse_command(entry)
        if "\0" in entry or not entry:
            raise DataError(f"{entry!r} is not a valid path.")
        for path in _expand(os.path.expanduser(entry), choose):
            yield path, kind


def list_files(entries: str | Sequence[str]) -> list[str]:
    return [path for path, _ in expand_paths(entries, lambda _, names: names)]


def _expand(entry: str, choose: Chooser) -> list[str]:
    if remote.is_url(entry):
        urls, in_folder = remote.find(entry)
        return _chosen_files(entry.rstrip("/"), list(map(os.path.basename, urls)), choose) if in_folder else urls
    if os.path.isdir(entry):
        names = _list_folder(folder := os.path.abspath(entry))
        is_bare = all(name.startswith((".", "_")) for name in names)
        return _chosen_files(folder, (is_bare and _list_partitions(folder)) or names, choose)
    if os.path.exists(entry):
        return [os.path.abspath(entry)]
    if not glob.has_magic(entry):
        folder, name = os.path.split(os.path.abspath(entry))
        hint = suggestion(name, os.listdir(folder)) if os.access(folder, os.R_OK) and os.path.isdir(folder) else ""
        raise DataError(f"{entry} does not exist.{hint}")
    found = sorted(map(os.path.abspath, glob.glob(entry, recursive=True)))
    wanted = (path for path in found if path.endswith(".zarr") or not os.path.isdir(path))
    paths = [file for path in wanted for file in (_expand(path, choose) if path.endswith(".zarr") else [path])]
    if not paths:
        raise DataError(f"no file matches {entry}.")
    return paths


def _list_folder(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as listing:
            return sorted(item.name for item in listing if item.is_file() or (item.is_symlink() and not item.is_dir()))
    except OSError as error:
        raise DataError(f"can't list {folder}: {error.strerror}") from None


def _list_partitions(folder: str) -> list[str]:
    """The Parquet files in subfolders such as `store=a/month=2`, with month 2 before month 10."""
    names = [
        name
        for name in glob.glob(os.path.join("*=*", "**", "*"), root_dir=folder, recursive=True)
        if name.endswith((".parquet", ".pq")) and all("=" in part for part in name.split(os.sep)[:-1])
    ]
    return sorted(names, key=lambda name: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name))


def _chosen_files(folder: str, names: list[str], choose: Chooser) -> list[str]:
    for name in ZARR_METADATA:
        if name in names:
            return [joined(folder, name)]
    # Office leaves `~$name` beside a file that it has open.
    if not (names := [name for name in names if not name.startswith((".", "~$"))]):
        pattern = "*.zarr" if glob.glob("*.zarr", root_dir=folder) else "**/*.npy"
        raise DataError(f"{folder} holds no files. To search its subfolders, use a glob such as {folder}/{pattern}")
    prefix = joined(folder, "")
    return [prefix + name for name in choose(folder, names)]
