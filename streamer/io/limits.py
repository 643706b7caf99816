"""How many bytes a file may take. Each limit lies well above real data, and is checked before anything is allocated."""

from streamer.errors import DataError, format_bytes

MAX_LINE_BYTES = 64 << 20
# Of a text file that is read whole: an scp, an MLF, a list of speakers or classes.
MAX_LIST_BYTES = 2 << 30
# Past both, compressed data is taken for a bomb.
MAX_EXPANSION = 200
UNQUESTIONED_BYTES = 1 << 30


class Allowance:
    """The bytes that the data of one file may still expand to."""

    def __init__(self, file_size: int) -> None:
        self._total = self._left = max(UNQUESTIONED_BYTES, MAX_EXPANSION * file_size)

    def restart(self) -> None:
        """For another scan of the same file."""
        self._left = self._total

    def grant(self, file_size: int) -> None:
        """For a further file that the data draws on."""
        self._total += MAX_EXPANSION * file_size
        self._left += MAX_EXPANSION * file_size

    def spend(self, size: int, subject: str) -> None:
        if size > self._left:
            raise DataError(
                f"{subject} expands past {format_bytes(self._total)}, which is over {MAX_EXPANSION} times its size. "
                "If that is no damage, store the data uncompressed"
            )
        self._left -= size
