"""Lists the datasets of a file by their paths. Links to other files are followed only on request."""

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from streamer.errors import DataError
from streamer.formats.hdf5.datasets import (
    FOLLOW_HINT,
    Dataset,
    DatasetAddress,
    DatasetOrigin,
    UnusableMember,
    is_bare_dimension,
)
from streamer.formats.hdf5.opening import open_root, reporting
from streamer.formats.limits import MAX_WIDTH
from streamer.formats.records import Fault, Member, Members, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.io.limits import Allowance
from streamer.io.listed_files import ListedFiles
from streamer.text import as_name

_MAX_DEPTH = 32
# In a row, as in HDF5 itself.
_MAX_LINKS = 16


class ExternalLink(NamedTuple):
    """Where an HDF5 link to another file points."""

    file: bytes
    path: bytes


ScanMembers = Callable[[FileSession, File, Members, ScanRequest], Iterator[Record | Fault]]
Entries = Iterator[tuple[str, Member | ExternalLink]]


class Walker:
    """Lists the members of an HDF5 file, and of those that it links to."""

    def __init__(self, session: FileSession, request: ScanRequest) -> None:
        self._session, self._request = session, request
        self._origins: dict[str, DatasetOrigin] = {}
        # A name takes several bytes, so only groups that are linked over and over can give more than this.
        self._steps_left = 1000

    def scan(self, file: File, scan_members: ScanMembers) -> Iterator[Record | Fault]:
        """Walks the file, unless an earlier scan has. Its members then still use that scan's session."""
        request = self._request
        if file.path in request.listings and not request.follow_links:
            session, file, (allowance, members) = request.listings[file.path]
            allowance.restart()
            with nullcontext() if session is self._session else session:
                yield from scan_members(session, file, members, request)
            return
        members = {path[1:]: member for path, member in self._members(file, b"", 0)}
        if not request.follow_links:  # each scan has to tell of the other files that it reaches
            request.listings[file.path] = self._session, file, (self._origins[file.path].allowance, members)
        yield from scan_members(self._session, file, members, request)

    def _members(self, file: File, start: bytes, links: int) -> Iterator[tuple[str, Member]]:
        """Paths are relative to `start`, and begin with a slash."""
        if file.path not in self._origins:
            self._origins[file.path] = DatasetOrigin(
                self._session, file, Allowance(file.size), self._request.follow_links
            )
            self._steps_left += file.size // 8
        origin = self._origins[file.path]
        with reporting(f"{file.path} is truncated, damaged or being written"):
            root = open_root(self._session, origin.file)
            with reporting(file.path, errors=(DataError,)):
                # All of them first, since the session has one file open at a time.
                entries = list(self._visit(origin, start, _resolve(root, start, iter(range(_MAX_LINKS))), []))
        targets = ListedFiles(self._session, file)
        for path, entry in entries:
            if isinstance(entry, ExternalLink):
                yield from ((path + inner, member) for inner, member in self._follow(entry, targets, links))
            else:
                yield path, entry

    def _follow(self, link: ExternalLink, targets: ListedFiles, links: int) -> list[tuple[str, Member]]:
        name = os.fsdecode(link.file)
        if not self._request.follow_links:
            return [("", UnusableMember(f"it links to {name!r}. {FOLLOW_HINT}"))]
        if links > _MAX_LINKS:
            return [("", UnusableMember(f"it links to {name!r} in a circle"))]
        try:
            other = targets.open(name)
        except DataError as error:
            return [("", UnusableMember(f"it links to another file: {error}"))]
        return list(self._members(other, link.path, links + 1))

    def _visit(self, origin: DatasetOrigin, path: bytes, item: Any, above: list[Any]) -> Entries:
        import h5py

        self._steps_left -= 1
        if self._steps_left < 0:
            raise DataError("its groups link to each other so often that it has more paths than bytes")
        if isinstance(item, ExternalLink):
            yield "", item
        elif item is None:
            yield "", UnusableMember("it is damaged, or a link to nothing")
        elif (own := self._expand(origin, path, item)) is not None:
            yield from own
        elif isinstance(item, h5py.Dataset):
            if not is_bare_dimension(item):
                yield "", Dataset(origin, DatasetAddress(path), item, partial(_channel_factors, above, item))
        elif isinstance(item, h5py.Group):
            if item in above or len(above) > _MAX_DEPTH:
                raise DataError(f"group {as_name(path)!r} contains itself, or lies more than {_MAX_DEPTH} deep")
            for name in item.id:
                child = _step(item, name, iter(range(_MAX_LINKS)))
                for inner, entry in self._visit(origin, path + b"/" + name, child, [*above, item]):
                    yield f"/{as_name(name)}{inner}", entry

    def _expand(self, origin: DatasetOrigin, path: bytes, item: Any) -> list[tuple[str, Member]] | None:
        """For formats that give some groups and datasets a meaning of their own."""
        return None


def _channel_factors(above: list[Any], data: Any) -> list[float]:
    """Those beside the data of an NWB series, a factor a column."""
    import h5py

    factors = _resolve(above[-1], b"channel_conversion", iter(range(_MAX_LINKS))) if above else None
    if factors is None:
        return [1.0]
    is_inside = isinstance(factors, h5py.Dataset) and not factors.external and not factors.is_virtual
    if not is_inside or data.ndim > 2 or factors.shape != (data.shape[1:] or (1,)) or factors.size > MAX_WIDTH:
        raise DataError("its `channel_conversion` doesn't hold a factor for each of its columns")
    return list(map(float, factors[()]))


def _step(group: Any, name: bytes, links_left: Iterator[int]) -> Any:
    """What a name stands for: an object of this file, an ExternalLink, or None."""
    import h5py

    kind = group.id.links.get_info(name).type
    if kind == h5py.h5l.TYPE_EXTERNAL:
        return ExternalLink(*group.id.links.get_val(name))
    if kind != h5py.h5l.TYPE_SOFT:
        return _child(group, name)
    # By hand, since HDF5 would go on into any file that the path leads to.
    return None if next(links_left, None) is None else _resolve(group, group.id.links.get_val(name), links_left)


def _child(group: Any, name: bytes) -> Any:
    """As `group.get`, which spends most of its time asking for the file's mode."""
    import h5py

    try:
        child = h5py.h5o.open(group.id, name)
    except KeyError:
        return None
    if isinstance(child, h5py.h5d.DatasetID):
        return h5py.Dataset(child, readonly=True)
    return h5py.Group(child) if isinstance(child, h5py.h5g.GroupID) else h5py.Datatype(child)


def _resolve(group: Any, path: bytes, links_left: Iterator[int]) -> Any:
    import h5py

    item = group["/"] if path.startswith(b"/") or not path else group
    for name in path.split(b"/"):
        if name in (b"", b"."):
            continue
        if isinstance(item, ExternalLink):
            item = ExternalLink(item.file, item.path + b"/" + name)
        elif isinstance(item, h5py.Group) and item.id.links.exists(name):
            item = _step(item, name, links_left)
        else:
            return None
    return item
