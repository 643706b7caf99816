"""Loads a corpus straight into memory that other processes can share."""

from dataclasses import dataclass

from streamer.config import StoreOptions
from streamer.corpus import FaultLog
from streamer.device import Array, Device, select_device
from streamer.device.cpu import available_memory
from streamer.errors import ConfigError, format_bytes
from streamer.service.description import describe, tracks_in_own_files
from streamer.service.host_memory import SharedFile, SharingCpu
from streamer.service.protocol import MAX_TRACKS, StoreSummary
from streamer.store import Corpus, Store, load_store, plan_load
from streamer.store.chunks import Chunk
from streamer.store.loading import ProgressCallback
from streamer.store.plan import default_budget


@dataclass(frozen=True)
class ServedStore:
    """What a server gives each trainer. Dropping it frees the memory."""

    summary: StoreSummary
    # The description, then on a CPU the `tracks_in_own_files`.
    files: list[SharedFile]
    # On a GPU: each track's handle, and the array that it names.
    handles: dict[str, str] | None = None
    arrays: dict[str, Array] | None = None


def load_served_store(corpus: Corpus, options: StoreOptions, progress: ProgressCallback | None = None) -> ServedStore:
    if (count := len(corpus.contents.tracks)) > MAX_TRACKS:
        raise ConfigError(
            f"the corpus has {count} tracks, and a server can share {MAX_TRACKS}. Join some of them into one track."
        )
    chosen = select_device(options.device)
    _refuse_streaming(plan_load(corpus, options, FaultLog("skip")).nbytes, options, chosen)
    if chosen.index is None:
        host = SharingCpu()
        store = load_store(corpus, options, progress, host)
        names = tracks_in_own_files(store.data.contents, store.track_transforms)
        files = [host.file_of(_arrays_of(store)[name]) for name in names]
        for file in files:
            file.seal()
        return ServedStore(_summary(store, None), [describe(store), *files])

    from streamer.service.gpu_memory import SharingCuda

    gpu = SharingCuda(chosen.index)
    store = load_store(corpus, options, progress, gpu)
    handles = {name: gpu.handle_of(array) for name, array in _arrays_of(store).items()}
    gpu.free_caches()
    return ServedStore(_summary(store, gpu.pci_address), [describe(store)], handles, _arrays_of(store))


def _arrays_of(store: Store) -> dict[str, Array]:
    assert isinstance(store.data.rows, Chunk)
    return store.data.rows.arrays()


def _refuse_streaming(size: int, options: StoreOptions, device: Device) -> None:
    # Shared host memory is granted at any size, and the lack shows only when the system kills a process.
    # What is free is an estimate, too low with ZFS, so a given budget overrules it.
    free = available_memory() if device.index is None and not options.budget else None
    for what, limit, advice in (
        ("memory", device.total_memory(), "Store it"),
        ("budget", options.budget or default_budget(device), "Raise `store.budget`, store it"),
        ("free memory", free, "Stop another server, set `store.budget` to try anyway, store it"),
    ):
        if limit is not None and size > limit:
            raise ConfigError(
                f"the corpus needs {format_bytes(size)}, over the {what} of {format_bytes(limit)} on {device.name}, "
                f"and only a resident store can be served. {advice} as float16, or let each trainer load the corpus "
                "itself, which streams it within the budget."
            )


def _summary(store: Store, gpu: str | None) -> StoreSummary:
    sizes = {"bytes": store.nbytes, "sequences": len(store.corpus), "frames": store.num_frames, "dim": store.dim}
    return StoreSummary.model_validate({"device": store.device, "gpu": gpu, "dtype": store.dtype, **sizes})
