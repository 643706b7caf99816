"""File formats. Each lists the records of a file, and gives them a codec that reads their rows."""

from streamer.formats.arrays import as_float32, scan_arrays
from streamer.formats.detection import scan_files
from streamer.formats.files import Session, is_file
from streamer.formats.lists import read_class_names, read_speakers
from streamer.formats.records import Fault, Packing, Records, Request

__all__ = [
    "Fault",
    "Packing",
    "Records",
    "Request",
    "Session",
    "as_float32",
    "is_file",
    "read_class_names",
    "read_speakers",
    "scan_arrays",
    "scan_files",
]
