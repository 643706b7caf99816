"""`Corpus.load`: from a corpus and options to a store."""

import hashlib
import zlib
from dataclasses import replace

import numpy as np

from streamer.config import StoreOptions
from streamer.corpus import Contents, Corpus, FaultLog
from streamer.device import Device, select_device
from streamer.errors import ConfigError, format_bytes
from streamer.kernels import Sources, kernels_for
from streamer.sampling.chunks import least_rows
from streamer.store.builder import Findings, Progress, build_frames
from streamer.store.direct import reader_for
from streamer.store.first_pass import FirstPass, needs_last_pass
from streamer.store.likeness import inherit
from streamer.store.packs import Vouched, adopt_statistics
from streamer.store.spooling import with_random_access
from streamer.store.stages import NormalizeStage, plan_stages
from streamer.store.statistics import Statistics
from streamer.store.store import Store
from streamer.store.streaming import FrameStream, Tally, default_budget, row_bytes
from streamer.store.workbench import Recipe
from streamer.threads import Pool


def load_store(corpus: Corpus, options: StoreOptions, progress: Progress | None, device: Device | None = None) -> Store:
    """`device` stands in for the one that the options name."""
    if progress and not callable(progress):
        raise ConfigError(f"progress: expected a function of (done, total), found {progress!r}.")
    progress = progress or (lambda done, total: None)
    contents, transforms = corpus.contents, options.transforms
    fault_log = FaultLog(contents.on_error)
    if options.like is not None:
        contents, transforms = inherit(contents, options, fault_log)
    device = device or select_device(options.device)
    kernels, bytes_read = kernels_for(device), Tally()
    budget = options.budget or default_budget(device)
    readable, spooled, loaded = contents.records, False, None

    with device.activate(), Pool("load") as pool:
        # Starting again without the faulty sequences keeps them out of the statistics too.
        while loaded is None:
            if fault_log.reasons:
                survivors = fault_log.survivors(readable.ids)
                if not len(survivors):
                    fault_log.conclude(0)
                contents, readable = contents.take(survivors), readable.take(survivors, 0, readable.rows[survivors])
            recipe = Recipe(contents, readable, plan_stages(transforms, contents), options.dtype, device, kernels)
            vouched, ends_scaled = Vouched.of(contents.records), not needs_last_pass(recipe)
            adopt_statistics(recipe)
            size = int(contents.starts[-1]) * row_bytes(contents.labels, recipe.widths[-1], options.dtype)
            label_checksum = pool.submit(_label_checksum, contents)
            if size <= budget:
                loaded = _load_resident(recipe, bytes_read, pool, fault_log, progress)
            else:
                stream = FrameStream(recipe, budget, options.budget is not None, bytes_read)
                _refuse_tiny_budget(stream, size)
                if not spooled:
                    readable = recipe.readable = with_random_access(readable)
                    spooled = True
                loaded = _load_streamed(stream, vouched.findings(recipe, ends_scaled), pool, fault_log, progress)
            if loaded and not vouched.verify(loaded[1].checksums, contents.records, fault_log):
                loaded = None
        fault_log.conclude(len(contents.records))
        frames, findings = loaded
        fingerprint = _fingerprint(recipe, findings) | {"labels": label_checksum.result()}

    moments = [stage.moments for stage in recipe.stages if isinstance(stage, NormalizeStage) and stage.moments]
    return Store(
        corpus=type(corpus)(replace(contents, skipped=contents.skipped | fault_log.reasons)),
        dim=recipe.widths[-1],
        dtype=options.dtype,
        transforms=transforms,
        stats=Statistics(moments) if moments else None,
        resident=size <= budget,
        nbytes=min(size, budget),
        _device=device,
        _kernels=kernels,
        _frames=frames,
        _bytes_read=bytes_read,
        _peak=findings.peak,
        _fingerprint=fingerprint,
    )


Loaded = tuple[Sources | FrameStream, Findings] | None


def _load_resident(recipe: Recipe, bytes_read: Tally, pool: Pool, fault_log: FaultLog, progress: Progress) -> Loaded:
    reader = reader_for(recipe, None, bytes_read.add)
    if (built := build_frames(recipe, reader, pool, fault_log, progress)) is None:
        return None
    labels = recipe.contents.labels
    return Sources(built[0], None if labels is None else recipe.device.upload(labels)), built[1]


def _load_streamed(
    stream: FrameStream, findings: Findings | None, pool: Pool, fault_log: FaultLog, progress: Progress
) -> Loaded:
    """`findings` are given if a pack vouches for them."""
    if findings is None:
        recipe, stream.is_checked = stream.recipe, needs_last_pass(stream.recipe)
        reader = reader_for(recipe, stream.budget // 4, stream.bytes_read.add)
        findings = FirstPass(recipe, reader, pool, stream.first_pass_bytes).run(fault_log, progress)
    if findings is None:
        return None
    stream.checksums = findings.checksums
    return stream, findings


def _refuse_tiny_budget(stream: FrameStream, size: int) -> None:
    if stream.chunk_rows < (rows := least_rows(2 * stream.recipe.reach)):
        raise ConfigError(
            f"a budget of {format_bytes(stream.budget)} is too small to stream frames of {stream.row_bytes:,} bytes. "
            f"Raise `budget` to at least {min(stream.budget_for(rows), size):,} bytes, or store them as float16."
        )


def _fingerprint(recipe: Recipe, findings: Findings) -> dict[str, object]:
    contents = recipe.contents
    return {
        "sequences": len(contents.records),
        "frames": int(contents.starts[-1]),
        "features": recipe.widths[0],
        "transforms": [stage.describe() for stage in recipe.stages],
        "statistics": [stage.summary() for stage in recipe.stages if isinstance(stage, NormalizeStage)],
        "ids": _digest("\n".join(contents.records.ids).encode(errors="replace")),
        "lengths": _digest(contents.starts.tobytes()),
        "values": _digest(findings.checksums.tobytes()),
    }


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _label_checksum(contents: Contents) -> str | None:
    return None if contents.labels is None else f"{zlib.crc32(np.ascontiguousarray(contents.labels).data):08x}"
