"""Our own packed HDF5, which carries its labels, speakers, checks and statistics. docs/packs.md defines it."""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.config.options import MAX_CLASSES
from streamer.errors import DataError, too_new
from streamer.formats import concatenated
from streamer.formats.arrays import InMemory, Raw
from streamer.formats.hdf5.opening import open_root, reporting
from streamer.formats.records import Members, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.text import as_name

FORMAT = "streamer-pack"
FORMAT_VERSION = 1

MOMENTS = ("count", "mean", "variance")
EXTREMES = ("minimum", "maximum")


class PackStatistics(NamedTuple):
    """Statistics of the whole pack, by `by`, of its frames after the transforms that `after` describes."""

    by: str
    after: tuple[str, ...]
    names: tuple[str, ...]
    # In the order of MOMENTS.
    moments: tuple[NDArray[np.float64], ...]


class PackSummary(NamedTuple):
    """What a pack records about its frames, so that a load can verify them and need not read them first."""

    # Each sequence's first frame, then the number of frames.
    starts: NDArray[np.int64]
    checksums: NDArray[np.uint64]
    peak: float
    speakers_crc: int | None
    statistics: tuple[PackStatistics, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedFrames(Raw):
    """The codec of a pack's frames, which brings the pack's checksums and statistics along."""

    checks: PackSummary


def crc_of_names(names: Iterable[str]) -> int:
    return zlib.crc32("\0".join(names).encode(errors="replace"))


def checksum_of(frames: NDArray[np.float32], first_frame: int) -> int:
    """Of part of a sequence. The parts' add up, modulo 2 ** 64, to what the `survey` kernels give for the whole."""
    places = np.arange(frames.size, dtype=np.uint32) + np.uint32(first_frame * frames.shape[1] % (1 << 32))
    weights = places * np.uint32(0x9E3779B1) | np.uint32(1)
    return int(np.multiply(frames.reshape(-1).view(np.uint32), weights, dtype=np.uint64).sum())


class _PackReader:
    """Reads a pack's small datasets, and verifies each against its checksum."""

    def __init__(self, session: FileSession, file: File, members: Members) -> None:
        self._session, self._file, self.members = session, file, members

    def attribute(self, path: str, name: str) -> Any:
        with reporting(f"{self._file.path} is a damaged pack: can't read {name!r} of {path!r}"):
            return open_root(self._session, self._file)[path].attrs[name]

    def require(self, is_sound: object, problem: str) -> None:
        if not is_sound:
            raise DataError(f"{self._file.path} is a damaged pack, or was changed: {problem}. Pack the corpus again.")

    def numbers(self, path: str, kinds: str) -> NDArray[Any]:
        self.require(path in self.members, f"{path!r} is missing")
        values = concatenated.read_member(self._session, self._file, self.members, path)
        self.require(values.dtype.kind in kinds, f"{path!r} holds {values.dtype}")
        self._verify(path, zlib.crc32(np.ascontiguousarray(values).data))
        return values

    def names(self, path: str) -> list[str]:
        self.require(path in self.members, f"{path!r} is missing")
        names = list(
            map(as_name, concatenated.read_member(self._session, self._file, self.members, path).ravel().tolist())
        )
        self._verify(path, crc_of_names(names))
        return names

    def _verify(self, path: str, crc: int) -> None:
        self.require(np.array_equal(self.attribute(path, "crc32"), crc), f"{path!r} fails its checksum")

    def fitted(self, group: str, width: int) -> PackStatistics:
        names, moments = self.names(f"{group}/names"), [self.numbers(f"{group}/{name}", "f") for name in MOMENTS]
        with reporting(f"{self._file.path} is a damaged pack: can't read {group!r}"):
            after = tuple(map(str, json.loads(self.attribute(group, "after"))))
        self.require(moments[0].shape == (len(names), 1) and moments[1].shape[1] >= width, f"{group!r} is misshapen")
        return PackStatistics(
            as_name(self.attribute(group, "by")), after, tuple(names), (moments[0][:, 0], *moments[1:])
        )


def scan(session: FileSession, file: File, members: Members, request: ScanRequest) -> Iterator[Record]:
    pack, report = _PackReader(session, file, members), request.report
    if not np.array_equal(version := pack.attribute("/", "version"), FORMAT_VERSION):
        raise DataError(too_new(file.path, version, FORMAT_VERSION))
    report.used.add(request.key_option)
    starts, ids = np.append(0, np.cumsum(pack.numbers("lengths", "i"))), pack.names("ids")
    pack.require("frames" in members and members["frames"].shape[:1] == (starts[-1],), "'frames' isn't whole")
    path = "labels" if request.role == "labels" else "frames"
    if path not in members:
        raise DataError(f"{file.path} is a pack with no labels.")
    place = f"{file.path}, array {path!r}"
    records = list(
        concatenated.split(members[path], concatenated.SequenceBounds(starts.tolist(), False, ids), request, place, "")
    )
    whole = records[0]._replace(first_row=0, rows=int(starts[-1]))
    if request.role == "labels":
        pack.require(whole.stored_rows == whole.rows, "'labels' isn't whole")
        held = InMemory()
        held.arrays.append(pack.numbers("labels", "iuf"))
        _note_classes(pack, file, request)
        return (record._replace(codec=held, offset=0) for record in records)

    speakers = pack.names("speakers") if "speakers" in members else None
    checksums = pack.numbers("checksums", "u")[:, 0].astype(np.uint64)
    pack.require(len(checksums) == len(speakers or ids) == len(ids), "its lists differ in length")
    report.speakers |= zip(ids, speakers, strict=True) if speakers else ()
    report.label_files += [file.path] * ("labels" in members)
    report.columns = report.columns or (tuple(pack.names("columns")) if "columns" in members else None)
    if not isinstance(whole.codec, Raw) or whole.codec.dtype != "<f4":  # h5repack may have compressed it
        return iter(records)
    groups = sorted(path.removesuffix("/mean") for path in members if path.endswith("/mean"))
    statistics = tuple(pack.fitted(group, whole.width) for group in groups)
    with reporting(f"{file.path} is a damaged pack: can't read the peak"):
        peak = float(pack.attribute("frames", "peak"))
    checks = PackSummary(starts, checksums, peak, None if speakers is None else crc_of_names(speakers), statistics)
    codec = PackedFrames(whole.codec.dtype, checks=checks)
    return (record._replace(codec=codec) for record in records)


def _note_classes(pack: _PackReader, file: File, request: ScanRequest) -> None:
    classes: int | tuple[str, ...] | None = None
    if "class_names" in pack.members:
        classes = tuple(pack.names("class_names"))
    elif len(pack.members["labels"].shape) == 1:
        count = pack.attribute("labels", "num_classes")
        pack.require(isinstance(count, np.integer) and 0 < count <= MAX_CLASSES, f"it counts {count} classes")
        classes = int(count)
    earlier = request.report.classes
    if isinstance(earlier, int) and isinstance(classes, int):
        classes = max(earlier, classes)
    elif earlier not in (None, classes):
        raise DataError(f"{file.path} has other classes than the file before it. Pack them with the same `classes`.")
    request.report.classes = classes
