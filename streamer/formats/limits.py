"""The shapes and names that a file may declare. Each limit lies well above real data."""

from streamer.errors import DataError

MAX_WIDTH = 1 << 20
MAX_ROWS = 1 << 40
# Of a class name or an id, in characters. NumPy pads every name to the longest.
MAX_NAME = 1024
MAX_SOFT_TARGET_BYTES = 16 << 30


def check_shape(rows: int, width: int) -> None:
    if width > MAX_WIDTH:
        raise DataError(
            f"it has {width:,} features a frame; the limit is {MAX_WIDTH:,}. For features by time, give time_axis=1"
        )
    if rows > MAX_ROWS:
        raise DataError(f"it declares {rows:,} frames; the limit is {MAX_ROWS:,}")


def check_name_length(longest: int) -> None:
    if longest > MAX_NAME:
        raise DataError(f"found a name of {longest:,} characters; the limit is {MAX_NAME:,}")
