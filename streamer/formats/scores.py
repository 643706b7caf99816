"""Writes a model's output for a decoder: a Kaldi archive with its scp, or HDF5."""

import os
import re
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import ConfigError, DataError
from streamer.formats import ScanRequest, as_float32
from streamer.formats.arrays import check_type
from streamer.formats.hdf5 import SCORES_FORMAT
from streamer.io.writing import output_path, replacing, writing_hdf5
from streamer.text import as_name

HDF5_VERSION = 1
MAX_ID_BYTES = 1000

Entries = Iterator[tuple[str, NDArray[np.float32]]]

# What an id must not match, and the rule in words.
_KALDI_IDS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ufeff\ud800-\udfff]"), "Kaldi ids have no spaces or control codes"
_HDF5_IDS = re.compile(r"[/\x00\ud800-\udfff]|\A\.\Z"), "HDF5 names have no '/' or NUL, and aren't '.'"


class _ItemsFailedError(Exception):
    """Carries the caller's own error past the handlers that would blame it on the file being written."""


def write_scores(path: str | os.PathLike[str], items: Iterable[tuple[str, Any]] | Mapping[str, Any]) -> None:
    """Write `(id, matrix)` pairs as float32, one at a time. On any error, files already there stay as they were.

    `scores.ark` or `scores.scp` writes both. `scores.h5` holds a dataset for each id. A matrix is frames by
    scores, from NumPy, CuPy, torch or JAX.
    """
    if not isinstance(items, Iterable):
        raise ConfigError(f"items: expected (id, matrix) pairs, found {type(items).__name__}.")
    path = os.path.abspath(output_path(path))
    stem, suffix = os.path.splitext(path)
    try:
        if suffix.lower() in (".ark", ".scp"):
            names = {".ark": stem + ".ark", ".scp": stem + ".scp", suffix.lower(): path}
            _write_kaldi(names[".ark"], names[".scp"], _entries(path, items, *_KALDI_IDS))
        elif suffix.lower() in (".h5", ".hdf5", ".hdf"):
            _write_hdf5(path, _entries(path, items, *_HDF5_IDS))
        else:
            raise ConfigError(f"{path}: expected a name that ends in .ark or .scp for Kaldi, or .h5 for HDF5.")
    except _ItemsFailedError as failure:
        error = failure.args[0]
    else:
        return
    raise error


def _pairs(items: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from items.items() if isinstance(items, Mapping) else items
    except OSError as error:
        raise _ItemsFailedError(error) from None


def _entries(path: str, items: Iterable[Any], forbidden: re.Pattern[str], rule: str) -> Entries:
    seen = set()
    for item in _pairs(items):
        if not isinstance(item, tuple | list) or len(item) != 2 or not isinstance(item[0], str | bytes | Integral):
            parts = item[:4] if isinstance(item, tuple | list) else [item]
            found = ", ".join(type(part).__name__ for part in parts)
            raise DataError(f"{path}: expected (id, matrix) pairs, found ({found}).")
        id = as_name(item[0])
        if forbidden.search(id):
            raise DataError(f"{path}: can't write the id {id!r}: {rule}. Rename it, or use the other format.")
        if not 0 < len(id.encode()) <= MAX_ID_BYTES:
            raise DataError(f"{path}: can't write the id {id[:40]!r}: expected 1 to {MAX_ID_BYTES:,} bytes.")
        if id in seen:
            raise DataError(f"{path}: duplicate id {id!r}. Give each sequence its own id.")
        seen.add(id)
        try:
            matrix = _host_matrix(item[1])
        except (ValueError, TypeError, RuntimeError) as error:
            raise DataError(f"{path}, sequence {id!r}: {error}") from None
        yield id, matrix
    if not seen:
        raise DataError(f"{path}: there are no scores to write. Was `items` a generator that is already used up?")


def _host_matrix(scores: Any) -> NDArray[np.float32]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(scores, torch.Tensor):
        scores = (scores.detach().float() if scores.is_floating_point() else scores).numpy(force=True)
    elif type(scores).__module__.startswith("cupy"):
        scores = scores.get()
    matrix = np.asarray(scores)
    check_type(matrix.dtype, ScanRequest("frames"))
    if matrix.ndim != 2:
        raise DataError(f"expected a matrix with a row for each frame, found shape {matrix.shape}. Reshape it")
    return np.ascontiguousarray(as_float32(matrix), "<f4")


def _write_kaldi(ark_path: str, scp_path: str, entries: Entries) -> None:
    if re.search(r"[\r\n]", ark_path):
        raise ConfigError(f"an scp can't point to {ark_path!r}, which has a line break. Choose another name.")
    with replacing(scp_path) as scp, replacing(ark_path) as ark:
        for id, matrix in entries:
            key = id.encode() + b" "
            rows, width = matrix.shape if matrix.size else (0, 0)  # Kaldi has one empty matrix
            scp.write(b"%b%b:%d\n" % (key, os.fsencode(ark_path), ark.tell() + len(key)))
            ark.write(key + b"\0BFM " + struct.pack("<bibi", 4, rows, 4, width))
            ark.write(matrix.data)
        # Two files can't be renamed at once. Once both are safe, the old scp goes, lest it point into the new ark.
        for file in (ark, scp):
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            os.remove(os.path.realpath(scp_path))


def _write_hdf5(path: str, entries: Entries) -> None:
    with replacing(path) as file, writing_hdf5(file, track_order=True) as (root, raise_failure):
        root.attrs.update(format=SCORES_FORMAT, version=HDF5_VERSION)
        for id, matrix in entries:
            root[id] = matrix
            raise_failure()
