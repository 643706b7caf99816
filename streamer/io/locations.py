"""Paths and URLs, treated alike."""

import os

from streamer.io import remote

# One of these lies at the top of a Zarr folder, and stands for it.
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")


def _name_of(path: str) -> str:
    return (remote.innermost(path)[1] if "::" in path else path).rpartition("/")[2]


def stem_of(path: str) -> str:
    name = _name_of(path).removesuffix(".gz")
    if name in ZARR_METADATA:
        name = _name_of(os.path.dirname(path))
    return name.rpartition(".")[0] or name


def suffix_of(path: str) -> str:
    """In lower case, with its dot, and not counting `.gz`."""
    _, dot, suffix = _name_of(path).lower().removesuffix(".gz").rpartition(".")
    return dot and dot + suffix


def is_file(path: str) -> bool:
    return remote.is_file(path) if remote.is_url(path) else os.path.isfile(path)


def absolute(path: str, folder: str = "") -> str:
    """A path or URL, resolved against a folder that may be a URL too."""
    path = path if remote.is_url(path) else os.path.join(folder, path)
    return remote.normalised(path) if remote.is_url(path) else os.path.abspath(path)
