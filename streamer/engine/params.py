"""Files of named arrays. docs/engine.md defines the format."""

import os
from collections.abc import Mapping
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from streamer.errors import ConfigError, DataError, too_new
from streamer.io.writing import local_path, replacing, writing_hdf5

FORMAT = "streamer-params"
FORMAT_VERSION = 1
# Above deflate's best ratio, for a file that has been repacked.
MAX_COMPRESSION = 1100

Value = NDArray[Any] | str


def write(path: str | os.PathLike[str], values: Mapping[str, Value]) -> None:
    # The layout of HDF5 1.10 has checksums on the metadata.
    options: dict[str, Any] = {"libver": ("v110", "v110"), "track_order": True}
    with replacing(path) as stream, writing_hdf5(stream, **options) as (file, raise_failure):
        file.attrs.update(format=np.bytes_(FORMAT), version=FORMAT_VERSION)
        for name, value in values.items():
            if not isinstance(name, str) or not name or not name.isprintable():
                raise ConfigError(f"expected each name to be printable text, found {name!r}.")
            try:
                _store(file, _escaped(name), value)
            except ValueError as error:
                raise DataError(f"can't save {name!r}: {error}") from None
            raise_failure()


def _store(file: Any, name: str, value: Value) -> None:
    """So that a checksum covers every value. Strings of variable length have none."""
    import h5py

    if isinstance(value, str):
        if "\0" in value:
            raise ValueError("text can't hold a NUL")
        text = value.encode()
        value = np.array([text], h5py.string_dtype("utf-8", max(len(text), 1)))
    elif value.dtype.kind not in "biuf":
        raise ValueError(f"HDF5 has no {value.dtype}. Convert it to float32.")
    if value.ndim:
        file.create_dataset(name, data=value, fletcher32=value.size > 0)
    else:  # a scalar can't be filtered, but can be kept in the metadata
        layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        layout.set_layout(h5py.h5d.COMPACT)
        # `create_dataset` ignores the layout of a scalar.
        kind, space = h5py.h5t.py_create(value.dtype, logical=True), h5py.h5s.create(h5py.h5s.SCALAR)
        dataset = h5py.Dataset(h5py.h5d.create(file.id, None, kind, space, layout))
        dataset[()] = value
        file[name] = dataset


def read(path: str | os.PathLike[str]) -> dict[str, Value]:
    source = local_path(path)
    try:
        with open(source, "rb") as stream:
            head = stream.read(8)
            stream.seek(0)
            if not head.startswith((b"PK", b"\x89HDF")):
                raise DataError(f"{source} is neither from save_params nor an npz file. Pickles are never loaded.")
            try:
                return _read_npz(stream) if head.startswith(b"PK") else _read_hdf5(stream, source)
            except DataError:
                raise
            except Exception as error:  # HDF5, NumPy and each decompressor have their own
                raise DataError(f"{source} is damaged, or holds more than arrays and text: {error}") from None
    except OSError as error:
        raise DataError(f"can't read {source}: {error.strerror}") from None


def _escaped(name: str) -> str:
    """To HDF5, a slash and a lone dot are parts of a path."""
    return "%2E" if name == "." else name.replace("%", "%25").replace("/", "%2F")


def _read_hdf5(stream: BinaryIO, source: str) -> dict[str, Value]:
    import h5py

    values: dict[str, Value] = {}
    with h5py.File(stream, "r") as file:
        if file.attrs.get("format") != FORMAT.encode():
            raise DataError(f"{source} is an HDF5 file that save_params didn't write.")
        if (version := file.attrs["version"]) != FORMAT_VERSION:
            raise DataError(too_new(source, version, FORMAT_VERSION))
        for name in file:
            dataset = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
            if not isinstance(dataset, h5py.Dataset) or dataset.external or dataset.is_virtual:
                raise ValueError(f"{name!r} is not an array within the file")
            # HDF5 would make up the rest, however much the shape claims.
            if dataset.nbytes > dataset.id.get_storage_size() * (MAX_COMPRESSION if dataset.compression else 1):
                raise ValueError(f"the values of {name!r} are missing")
            is_text = dataset.dtype.kind == "S" and dataset.shape == (1,)
            values[unquote(name)] = dataset[0].decode() if is_text else _numbers(name, dataset)
    return values


def _read_npz(stream: BinaryIO) -> dict[str, Value]:
    values: dict[str, Value] = {}
    with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        if any(name.endswith(".pkl") for name in archive):
            raise ValueError("it holds a pickle, which is never loaded")
        for name in archive:
            if not name.startswith("__MACOSX/"):
                array = np.asarray(archive[name])
                values[name] = str(array) if array.dtype.kind == "U" and not array.ndim else _numbers(name, array)
    return values


def _numbers(name: str, stored: Any) -> NDArray[Any]:
    if stored.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} has dtype {stored.dtype}")
    array = np.asarray(stored)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
