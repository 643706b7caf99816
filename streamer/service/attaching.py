"""Builds a store on a server's memory."""

import logging
import time
import weakref
from dataclasses import dataclass
from numbers import Real
from typing import Any

from streamer.device import Array, Device, numpy_type, select_device
from streamer.errors import ConfigError, DataError, DeviceError, StreamerError
from streamer.service.client import Connection, NoServerError
from streamer.service.description import restore
from streamer.service.directory import checked_name
from streamer.service.host_memory import MappedFile, as_array, is_sealed
from streamer.service.protocol import ProtocolError, StoreSummary
from streamer.store import Corpus, Store
from streamer.store.chunks import Chunk
from streamer.store.data import StoreData
from streamer.store.plan import StoredForm

RETRY_SECONDS = 0.1

logger = logging.getLogger("streamer")


@dataclass(eq=False, repr=False)
class AttachedStore(Store):
    """A store on a server's memory. It stays attached until `close`, or for as long as a feed holds its frames."""

    server_name: str

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for a spawned process, attaches by itself."""
        self.data.require_open()
        return _attach_again, (self.server_name, self.dtype, self.data.fingerprint)


def _attach_again(name: str, dtype: str, fingerprint: dict[str, object]) -> Store:
    store = attach_store(name, 0)
    if (store.dtype, store.data.fingerprint) != (dtype, fingerprint):
        store.close()
        raise DataError(f"the server {name!r} now holds other data than the store that was copied.")
    return store


def attach_store(name: str, wait: float) -> Store:
    if isinstance(wait, bool) or not isinstance(wait, Real) or not float(wait) >= 0:
        raise ConfigError(f"wait: expected seconds, from 0, found {wait!r}.")
    connection = _when_ready(checked_name(name), time.monotonic() + wait)
    try:
        return _build(name, connection)
    except BaseException:
        connection.close()
        raise
    finally:
        connection.close_descriptors()


def _when_ready(name: str, deadline: float) -> Connection:
    seen_loading = False
    while True:
        try:
            connection = Connection(name, "attach")
        except NoServerError:
            if seen_loading:
                raise StreamerError(f"the server {name!r} ended while it was loading. Its output says why.") from None
            if time.monotonic() >= deadline:
                raise
        else:
            if connection.reply.state == "ready":
                return connection
            connection.close()
            if connection.reply.state == "stopping" and time.monotonic() >= deadline:
                raise StreamerError(f"the server {name!r} is stopping, and takes no more trainers.")
            if connection.reply.state == "loading" and not seen_loading:
                logger.info("waiting for the server %r, which is still loading.", name)
                seen_loading = True
        time.sleep(RETRY_SECONDS)


def _build(name: str, connection: Connection) -> Store:
    summary, handles, descriptors = connection.reply.store, connection.reply.handles, connection.descriptors
    if not summary or len(descriptors) != (1 if handles else 2) or not all(map(is_sealed, descriptors)):
        raise ProtocolError(f"the server {name!r} sent no sealed memory, or this process has too many open files.")
    contents, forms, transforms, stats, peaks, fingerprint = restore(MappedFile(descriptors[0]).memory)
    forms = {track: StoredForm(*form) for track, form in forms.items()}
    if handles:
        device, arrays = _on_gpu(name, connection, summary, handles, forms)
    else:
        device, mapped = select_device("cpu"), MappedFile(descriptors[1])
        weakref.finalize(mapped.owner, connection.close)
        arrays = {"frames": as_array(mapped.memory, (summary.frames, summary.dim), numpy_type(summary.dtype))}
        arrays |= {"labels": contents.labels.values} if contents.labels else {}
    data = StoreData(contents, device, forms, Chunk(arrays), peaks, fingerprint)
    transforms = {track: tuple(steps) for track, steps in transforms.items()}
    return AttachedStore(Corpus(contents), transforms, stats, summary.bytes, data, name)


def _on_gpu(
    name: str, connection: Connection, summary: StoreSummary, handles: dict[str, str], forms: dict[str, StoredForm]
) -> tuple[Device, dict[str, Array]]:
    place = f"the store {name!r} is on the GPU at {summary.gpu}"
    try:
        select_device("cuda:0")
    except DeviceError as error:
        raise DeviceError(
            f"{place}, but this process can't use CUDA. It needs streamer's extra cuda12 or cuda13, and that GPU "
            "in its CUDA_VISIBLE_DEVICES."
        ) from error

    from streamer.service.gpu_memory import OpenedMemory, device_at

    if (device := device_at(summary.gpu or "")) is None:
        raise DeviceError(f"{place}, which this process doesn't see. Check CUDA_VISIBLE_DEVICES.")
    opened = OpenedMemory(device, connection.close)
    return device, {
        track: opened.array(handles[track], (summary.frames, form.width), numpy_type(form.dtype))
        for track, form in forms.items()
    }
