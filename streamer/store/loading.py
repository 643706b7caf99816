"""`Corpus.load`: from a corpus and options to a store."""

import hashlib
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from streamer.config import StoreOptions
from streamer.corpus import Contents, Corpus, Ledger
from streamer.device import ITEM_BYTES, Device, select_device
from streamer.errors import ConfigError, DeviceError, format_bytes
from streamer.kernels import Sources, kernels_for
from streamer.store.builder import FrameBuilder
from streamer.store.likeness import inherit
from streamer.store.stages import NormalizeStage, plan_stages
from streamer.store.statistics import Statistics
from streamer.store.store import Store


def load_store(corpus: Corpus, options: StoreOptions, progress: Callable[[int, int], object] | None) -> Store:
    if progress and not callable(progress):
        raise ConfigError(f"progress: expected a function of (done, total), found {progress!r}.")
    contents, transforms = corpus._contents, options.transforms
    ledger = Ledger(contents.on_error)
    if options.like is not None:
        contents, transforms = inherit(contents, options, ledger)
    device = select_device(options.device)
    kernels = kernels_for(device)
    bytes_read, frames = 0, None

    with device.activate(), ThreadPoolExecutor(1, "streamer-checksum") as aside:
        # Starting again without the faulty sequences keeps them out of the statistics too.
        while frames is None:
            contents = _survivors(contents, ledger)
            stages = plan_stages(transforms, contents)
            dim = stages[-1].width if stages else corpus.dim
            size = _check_budget(contents, dim, options, device)
            label_checksum = aside.submit(_label_checksum, contents)
            builder = FrameBuilder(contents, stages, options.dtype, device, kernels, ledger)
            frames = builder.build(progress or (lambda done, total: None))
            bytes_read += builder.bytes_read
        ledger.conclude(len(contents.records))
        labels = None if contents.labels is None else device.upload(contents.labels)
        fingerprint: dict[str, object] = {
            "sequences": len(contents.records),
            "frames": len(frames),
            "features": corpus.dim,
            "transforms": [stage.describe() for stage in stages],
            "statistics": [stage.summary() for stage in stages if isinstance(stage, NormalizeStage)],
            "ids": _digest("\n".join(contents.records.ids).encode(errors="replace")),
            "lengths": _digest(contents.starts.tobytes()),
            "values": builder.checksum,
            "labels": label_checksum.result(),
        }

    moments = [stage.moments for stage in stages if isinstance(stage, NormalizeStage) and stage.moments]
    return Store(
        corpus=type(corpus)(replace(contents, skipped=contents.skipped | ledger.reasons)),
        dim=dim,
        dtype=options.dtype,
        transforms=transforms,
        stats=Statistics(moments) if moments else None,
        bytes_read=bytes_read,
        nbytes=size,
        _device=device,
        _kernels=kernels,
        _arrays=Sources(frames, labels),
        _peak=builder.peak,
        _fingerprint=fingerprint,
    )


def _survivors(contents: Contents, ledger: Ledger) -> Contents:
    if not ledger.reasons:
        return contents
    survivors = np.flatnonzero([id not in ledger.reasons for id in contents.records.ids])
    if not len(survivors):
        ledger.conclude(0)
    return contents.take(survivors)


def _check_budget(contents: Contents, dim: int, options: StoreOptions, device: Device) -> int:
    size = int(contents.starts[-1]) * dim * ITEM_BYTES[options.dtype]
    size += 0 if contents.labels is None else contents.labels.nbytes
    budget = options.budget or device.total_memory() // 2
    if size > budget:
        raise DeviceError(
            f"the frames and labels need {format_bytes(size)}, but the budget on {device.name} is "
            f"{format_bytes(budget)}. Raise `budget`, store the frames as float16, or load a subset."
        )
    return size


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _label_checksum(contents: Contents) -> str | None:
    return None if contents.labels is None else f"{zlib.crc32(np.ascontiguousarray(contents.labels).data):08x}"
