"""Loads a corpus straight into memory that other processes can share."""

import math
from dataclasses import dataclass

from streamer.config import StoreOptions
from streamer.corpus import Corpus
from streamer.device import Device, select_device
from streamer.device.cpu import available_memory
from streamer.errors import ConfigError, format_bytes
from streamer.kernels import Sources
from streamer.service.description import describe
from streamer.service.host_memory import SharedFile, SharingCpu
from streamer.service.protocol import Handles, Summary
from streamer.service.tables import write_tables
from streamer.store import Store, load_store
from streamer.store.builder import Progress
from streamer.store.streaming import default_budget, row_bytes


@dataclass(frozen=True)
class Offer:
    """What a server gives each trainer. Dropping it frees the memory."""

    summary: Summary
    # The tables, then on a CPU the frames.
    files: list[SharedFile]
    handles: Handles | None = None
    # What the handles name.
    arrays: Sources | None = None


def load_offer(corpus: Corpus, options: StoreOptions, progress: Progress | None = None) -> Offer:
    chosen = select_device(options.device)
    _refuse_streaming(corpus, options, chosen)
    if chosen.index is None:
        host = SharingCpu()
        store = load_store(corpus, options, progress, host)
        frames = host.file_of(store._arrays().frames)
        frames.seal()
        return Offer(_summary(store, None), [write_tables(describe(store)), frames])

    from streamer.service.gpu_memory import SharingCuda

    gpu = SharingCuda(chosen.index)
    store = load_store(corpus, options, progress, gpu)
    arrays = store._arrays()
    labels = None if arrays.targets is None else gpu.handle_of(arrays.targets)
    handles = Handles(frames=gpu.handle_of(arrays.frames), labels=labels)
    gpu.free_caches()
    return Offer(_summary(store, gpu.pci_address), [write_tables(describe(store))], handles, arrays)


def _refuse_streaming(corpus: Corpus, options: StoreOptions, device: Device) -> None:
    transforms = options.like.transforms if isinstance(options.like, Store) else options.transforms
    dim = corpus.dim * math.prod(transform.deltas.order + 1 for transform in transforms if transform.deltas)
    size = corpus.num_frames * row_bytes(corpus.contents.labels, dim, options.dtype)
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


def _summary(store: Store, gpu: str | None) -> Summary:
    sizes = {"bytes": store.nbytes, "sequences": len(store.corpus), "frames": store.num_frames, "dim": store.dim}
    return Summary.model_validate({"device": store.device, "gpu": gpu, "dtype": store.dtype, **sizes})
