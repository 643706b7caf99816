"""File formats. Each lists the records of a file, and gives them a codec that reads their rows."""

from streamer.formats.arrays import as_float32, scan_arrays
from streamer.formats.combined import as_rows, scan_keys
from streamer.formats.labels import LabelContext, Labels
from streamer.formats.lists import read_class_names, read_speakers
from streamer.formats.plugins import Reader, Source
from streamer.formats.records import ByteLayout, Fault, Records, ScanReport, ScanRequest
from streamer.formats.scanning import scan_files

__all__ = [
    "ByteLayout",
    "Fault",
    "LabelContext",
    "Labels",
    "Reader",
    "Records",
    "ScanReport",
    "ScanRequest",
    "Source",
    "as_float32",
    "as_rows",
    "read_class_names",
    "read_speakers",
    "scan_arrays",
    "scan_files",
    "scan_keys",
]
