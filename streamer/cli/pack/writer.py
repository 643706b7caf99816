"""Writes the layout that `formats/hdf5/pack.py` reads."""

import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from streamer.corpus import Contents
from streamer.errors import DataError, examples
from streamer.formats import as_float32
from streamer.formats.hdf5.pack import FORMAT, FORMAT_VERSION, MOMENTS, PackStatistics, checksum_of, crc_of_names
from streamer.formats.sequential import pieces_of, runs_of
from streamer.io.files import FileSession
from streamer.io.writing import writing_hdf5

# The frames start on a page, and so does each other large array.
_ALIGNMENT = {"alignment_threshold": 4096, "alignment_interval": 4096}


def _put_numbers(group: Any, name: str, values: NDArray[Any]) -> None:
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    group.create_dataset(name, data=values).attrs["crc32"] = zlib.crc32(values.data)


def _put_names(group: Any, name: str, names: Sequence[str] | None) -> None:
    if names is None:
        return
    if odd := [word for word in names if "\0" in word or word.encode(errors="replace").decode() != word]:
        raise DataError(f"HDF5 can't hold the {name} {examples(odd)}, with a NUL or bytes that aren't UTF-8.")
    group.create_dataset(name, data=list(names), dtype=h5py.string_dtype()).attrs["crc32"] = crc_of_names(names)


def write_pack(file: BinaryIO, contents: Contents, advance: Callable[[int], None]) -> None:
    records = contents.records
    with writing_hdf5(file, "w", **_ALIGNMENT) as (root, raise_failure):
        root.attrs.update(format=FORMAT, version=FORMAT_VERSION)
        _put_numbers(root, "lengths", records.rows)
        _put_names(root, "ids", records.ids)
        _put_names(root, "speakers", contents.speakers)
        _put_names(root, "columns", contents.frames.columns)
        if labels := contents.labels:
            _put_names(root, "class_names", labels.class_names)
            _put_numbers(root, "labels", labels.values)
            root["labels"].attrs.update({"num_classes": labels.num_classes} if labels.num_classes else {})

        frames = root.create_dataset("frames", (int(contents.starts[-1]), records[0].width), "<f4")
        checksums, peak = [0] * len(records), 0.0
        with FileSession() as session:
            for run in runs_of(records):
                for index, frame, stored in pieces_of(session, records, run):
                    values, row = np.ascontiguousarray(as_float32(stored)), contents.starts[index] + frame
                    frames[row : row + len(values)] = values
                    raise_failure()
                    checksums[index] = (checksums[index] + checksum_of(values, frame)) % (1 << 64)
                    peak = max(peak, float(values.max()), -float(values.min()))
                    advance(len(values))
        frames.attrs["peak"] = peak
        _put_numbers(root, "checksums", np.array(checksums, np.uint64))


def append_statistics(file: BinaryIO, statistics: Sequence[PackStatistics]) -> None:
    with writing_hdf5(file, "r+", **_ALIGNMENT) as (root, _):
        for number, fitted in enumerate(statistics):
            group = root.create_group(f"statistics/{number}")
            group.attrs.update(by=fitted.by, after=json.dumps(fitted.after))
            _put_names(group, "names", fitted.names)
            for name, values in zip(MOMENTS, fitted.moments, strict=True):
                _put_numbers(group, name, values)
