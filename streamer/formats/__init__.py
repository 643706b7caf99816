"""File formats. Each lists the records of a file, and gives them a codec that reads their rows."""

from streamer.formats.arrays import as_float32, scan_arrays
from streamer.formats.files import Session
from streamer.formats.labels import Labels, Timing
from streamer.formats.lists import read_class_names, read_speakers
from streamer.formats.locations import is_file
from streamer.formats.paths import list_files
from streamer.formats.plugins import Reader, Source
from streamer.formats.records import Fault, Packing, Records
from streamer.formats.request import Findings, Request
from streamer.formats.scanning import scan_files

__all__ = [
    "Fault",
    "Findings",
    "Labels",
    "Packing",
    "Reader",
    "Records",
    "Request",
    "Session",
    "Source",
    "Timing",
    "as_float32",
    "is_file",
    "list_files",
    "read_class_names",
    "read_speakers",
    "scan_arrays",
    "scan_files",
]
