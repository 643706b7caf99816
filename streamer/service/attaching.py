"""Builds a store on a server's memory."""

import logging
import time
import weakref
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, cast

from numpy.typing import NDArray

from streamer.device import Device, numpy_type, select_device
from streamer.errors import ConfigError, DataError, DeviceError, StreamerError
from streamer.kernels import Kernels, Sources, kernels_for
from streamer.service.client import Connection, NoServerError
from streamer.service.description import restore
from streamer.service.directory import checked_name
from streamer.service.host_memory import Mapping, as_array, is_sealed
from streamer.service.protocol import Handles, ProtocolError, Summary
from streamer.service.tables import Tables
from streamer.store import Store
from streamer.store.streaming import Tally

RETRY_SECONDS = 0.1

logger = logging.getLogger("streamer")


@dataclass(eq=False, repr=False, kw_only=True)
class AttachedStore(Store):
    """It stays attached for as long as its frames are referenced: until `close`, or while a feed holds them."""

    _name: str

    def __post_init__(self) -> None:
        del self._kernels

    @cached_property  # type: ignore[misc]
    def _kernels(self) -> Kernels:  # type: ignore[override]
        """Left to the first loader, since importing Numba takes many times as long as attaching."""
        return kernels_for(self._device)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for a spawned process, attaches by itself."""
        self._open()
        return _attach_again, (self._name, self.dtype, self._fingerprint)


def _attach_again(name: str, dtype: str, fingerprint: dict[str, object]) -> Store:
    store = attach_store(name, 0)
    if (store.dtype, store._fingerprint) != (dtype, fingerprint):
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
    tables = Tables(Mapping(descriptors[0]).memory)
    labels = tables.array("labels") if "labels" in tables else None
    if handles:
        device, sources = _on_gpu(name, connection, summary, handles, labels)
    else:
        device, mapping = select_device("cpu"), Mapping(descriptors[1])
        weakref.finalize(mapping.owner, connection.close)
        sources = Sources(as_array(mapping.memory, (summary.frames, summary.dim), numpy_type(summary.dtype)), labels)
    return AttachedStore(
        **restore(tables, name),
        dim=summary.dim,
        dtype=summary.dtype,
        resident=True,
        nbytes=summary.bytes,
        _device=device,
        _kernels=cast(Kernels, None),
        _frames=sources,
        _bytes_read=Tally(),
        _name=name,
    )


def _on_gpu(
    name: str, connection: Connection, summary: Summary, handles: Handles, labels: NDArray[Any] | None
) -> tuple[Device, Sources]:
    place = f"the store {name!r} is on the GPU at {summary.gpu}"
    try:
        select_device("cuda:0")
    except DeviceError as error:
        raise DeviceError(
            f"{place}, but this process can't use CUDA. It needs streamer's extra cuda12 or cuda13, and that GPU "
            "in its CUDA_VISIBLE_DEVICES."
        ) from error

    from streamer.service.gpu_memory import Opened, device_at

    if (device := device_at(summary.gpu or "")) is None:
        raise DeviceError(f"{place}, which this process doesn't see. Check CUDA_VISIBLE_DEVICES.")
    opened = Opened(device, connection.close)
    frames = opened.array(handles.frames, (summary.frames, summary.dim), numpy_type(summary.dtype))
    if labels is None or handles.labels is None:
        return device, Sources(frames, None)
    return device, Sources(frames, opened.array(handles.labels, labels.shape, labels.dtype))
