"""Tells a file's format from its content. Only text that could be two things is told by its suffix."""

import re
from contextlib import suppress

from streamer.errors import DataError
from streamer.formats import hdf5, label_files, npy, npz, plugins, tables
from streamer.formats.hdf5 import matlab
from streamer.formats.htk import mlf, parameters
from streamer.formats.htk import scp as htk_scp
from streamer.formats.kaldi import ark, scp
from streamer.formats.records import Format
from streamer.formats.request import ScanRequest
from streamer.io.files import File, FileSession
from streamer.text import decode_text, is_text

# Formats whose files point to other files, and those whose arrays have names.
LISTS: tuple[Format, ...] = (scp, htk_scp)
CONTAINERS: tuple[Format, ...] = (npz, hdf5, matlab)

_REFUSED = {
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded. Save the arrays with numpy.savez",
    rb"MATLAB 5": "a MATLAB file older than version 7.3. Save it with the flag -v7.3",
    rb"RIFF|fLaC|OggS|ID3[\x02-\x04]|NIST_1A": "audio. Compute features from it first",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save its sheet as CSV",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, but not with gzip. Unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"(?i:\s*<!doctype html|\s*<html)": "a web page, not the data. Download the file again",
}
_CELLS = re.compile(r"\s*\S[^\n]*[,;][^\n]*\n\s*\S")


def is_binary_data(path: str) -> bool:
    with suppress(DataError), FileSession() as session:
        file, head = session.open(path, inflate=False)
        is_ours = npy.matches(head) or ark.is_binary(head) or hdf5.matches(head) or parameters.is_whole(head, file.size)
        return is_ours or plugins.find(file, head) is not None
    return False


def detect(session: FileSession, file: File, head: bytes, request: ScanRequest, specified: str | None = None) -> Format:
    """`specified` is `ark` or `scp` if the user said which."""
    if npy.matches(head) and not specified:  # first, since these files come by the ten thousand
        return npy
    if not head:
        if request.file_a_sequence:
            return label_files
        raise DataError(f"{file.path} is empty.")
    if specified:
        return ark if specified == "ark" else _kind_of_scp(session, file, head, request)
    if parameters.is_whole(head, file.size):
        return parameters
    if ark.is_binary(head):
        return ark
    if plugin := plugins.find(file, head):
        return plugin
    for format in (matlab, hdf5, npz):
        if format.matches(head):
            return format
    if tables.is_parquet(head):
        return tables.PARQUET
    for pattern, reason in _REFUSED.items():
        if re.match(pattern, head):
            raise DataError(f"{file.path} is {reason}.")
    if is_text(head) or file.suffix in tables.TEXT_SUFFIXES:
        return _kind_of_text(session, file, head, request)
    # An HDF5 user block may be any power of two long.
    if any(hdf5.matches(session.peek(file, 1 << bits, 8)) for bits in range(12, file.size.bit_length())):
        return hdf5
    if parameters.matches(head):
        return parameters
    raise DataError(
        f"{file.path} is in no known format: it starts with {head[:12]!r}. The formats are Kaldi, HTK, npy, npz, "
        f"HDF5, MATLAB 7.3, CSV, TSV and Parquet.{plugins.describe_failures()}"
    )


def _kind_of_scp(session: FileSession, file: File, head: bytes, request: ScanRequest) -> Format:
    return htk_scp if htk_scp.starts_with_path(session, file, head, request) else scp


def _kind_of_text(session: FileSession, file: File, head: bytes, request: ScanRequest) -> Format:
    suffix, for_labels = file.suffix, request.role == "labels"
    if mlf.matches(head):
        return mlf
    if for_labels and label_files.is_list(head, request):
        return label_files
    if ark.starts_with_bracket(head) and (for_labels or suffix not in tables.TEXT_SUFFIXES):
        return ark
    if suffix == ".scp":
        return _kind_of_scp(session, file, head, request)
    if suffix not in tables.TEXT_SUFFIXES and scp.matches(head):
        return scp
    if not for_labels:
        if suffix == ".ark" or request.role == "stats":
            return ark
        is_list = suffix not in tables.TEXT_SUFFIXES and not request.columns and htk_scp.matches(head)
        return htk_scp if is_list else tables.CSV
    has_cells = suffix in tables.TEXT_SUFFIXES and (not request.labels_apart or _CELLS.match(decode_text(head)))
    if request.label_column is not None or has_cells:
        return tables.CSV
    return label_files if label_files.holds_one_sequence(file, head, request) else ark
