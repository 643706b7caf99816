"""MATLAB's v5, v6 and v7 files, which SciPy loads. Their variables get the paths that they have in version 7.3."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.formats.extras import import_extra
from streamer.formats.hdf5.datasets import UnusableMember
from streamer.formats.hdf5.matlab import scan_variables
from streamer.formats.members import NamesMember, RawMember, RefusedMember, spool_members
from streamer.formats.records import Fault, Member, Record, ScanRequest, reporting
from streamer.io.files import File, FileSession

NAME = "MATLAB v5"


def matches(head: bytes) -> bool:
    return head.startswith(b"MATLAB 5.0")


def _is_text(value: Any) -> bool:
    return type(value) is np.ndarray and (value.dtype.kind == "U" or not value.size)


def _names(file: File, cells: list[Any]) -> Member:
    """A name for each row of each char array."""
    if not all(map(_is_text, cells)):
        return RefusedMember("its cells mix text with other things")
    return NamesMember(file, [name.rstrip(" ") for cell in cells for name in cell.ravel().tolist() or [""]])


def _load(session: FileSession, file: File) -> Iterator[tuple[str, NDArray[Any] | Member]]:
    scipy_io = import_extra("scipy.io", "matlab", f"{file.path} is a MATLAB file older than version 7.3, and")
    with (
        reporting(f"{file.path} is a truncated or damaged MATLAB file", (Exception,)),
        warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning),
    ):
        try:
            # MATLAB stores doubles that are whole as integers, and `mat_dtype` turns them back.
            variables = scipy_io.loadmat(session.stream(file), mat_dtype=True)
        except np.exceptions.ComplexWarning:  # it would also drop imaginary parts
            variables = scipy_io.loadmat(session.stream(file))
    for name in sorted(name for name in variables if not name.startswith("__")):
        yield from _flatten(file, name, variables[name], in_cell=False)


def _flatten(file: File, path: str, value: Any, in_cell: bool) -> Iterator[tuple[str, NDArray[Any] | Member]]:
    if not isinstance(value, np.ndarray):
        yield path, UnusableMember("it is a sparse matrix. Save full(...) of it")
    elif type(value) is not np.ndarray or (in_cell and value.dtype.names):
        yield path, UnusableMember("it is a MATLAB object. Save a matrix, or a cell array of matrices or of char")
    elif not value.size:
        yield path, np.zeros(0)
    elif value.dtype.names:
        for number, struct in enumerate(value.ravel("F")):
            group = path if value.size == 1 else f"{path}/{number}"
            for name in sorted(value.dtype.names):
                yield from _flatten(file, f"{group}/{name}", struct[name], in_cell=value.size > 1)
    elif value.dtype.kind == "U":
        yield path, _names(file, [value])
    elif value.dtype.kind != "O":
        yield path, value.reshape(()) if value.shape == (1, 1) else value
    elif _is_text(first := value.flat[0]) and first.dtype.kind == "U":
        yield path, _names(file, list(value.ravel("F")))
    elif in_cell:
        yield path, UnusableMember("it is a cell within a cell")
    elif first is not None:  # which is how SciPy gives a struct without fields
        for number, cell in enumerate(value.ravel("F")):
            yield from _flatten(file, f"{path}/{number}", cell, in_cell=True)


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    members = spool_members(session, file, _load)
    for path, member in members.items():
        if request.role == "labels" and isinstance(member, RawMember) and member.shape[:-1] == (1,):
            members[path] = replace(member, shape=member.shape[::-1])  # a row of labels is read as a column is
    return scan_variables(session, file, members, request)
