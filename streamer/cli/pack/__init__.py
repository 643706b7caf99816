"""`streamer pack`."""

import os
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from streamer.cli.console import counting_frames, print_result, progress_bars
from streamer.cli.inputs import checked_output, refuse_input
from streamer.cli.pack.writer import append_statistics, write_pack
from streamer.config import Job, Normalize, Transform
from streamer.corpus import Contents, FaultLog
from streamer.errors import counted, format_bytes
from streamer.formats.hdf5.pack import PackStatistics
from streamer.io.writing import replacing
from streamer.store import Corpus
from streamer.store.reading.on_host import check_values
from streamer.transforms import plan_stages

# For fitting the statistics, unless the config has a budget.
DEFAULT_BUDGET = 256 << 20

_GLOBAL = (Transform(normalize=Normalize(by="global")),)


def pack_job(job: Job, config: Path, output: Path, force: bool) -> None:
    output = checked_output(output, force)
    with progress_bars() as bars:
        task = bars.add_task("opening", total=None, rate="")
        contents = Corpus.open(**job.corpus_options()).contents
        refuse_input(output, job, contents, config)
        plan_stages(_fitted_transforms(job), contents, "frames")  # finds a wrong option before the long part

        def stage(title: str) -> Callable[[int], None]:
            bars.reset(task, description=title, total=int(contents.starts[-1]))
            return lambda rows: bars.advance(task, rows)

        contents = _sound_part(contents, stage("checking"))
        with replacing(output, overwrite=force) as file:
            write_pack(file, contents, stage("writing"))
            stage("fitting statistics")
            statistics = _fit(file.name, job, counting_frames(bars, task))
            append_statistics(file, statistics)
    print_result(
        f"packed {counted(len(contents.records), 'sequence')}, {counted(int(contents.starts[-1]), 'frame')} "
        f"into {output} ({format_bytes(os.path.getsize(output))})"
    )


def _sound_part(contents: Contents, advance: Callable[[int], None]) -> Contents:
    fault_log = FaultLog(contents.on_error)
    check_values(contents.records, "float32", fault_log, advance)
    sound = fault_log.survivors(contents.records.ids)
    fault_log.conclude(len(sound))
    return contents.take(sound) if fault_log.reasons else contents


def _fitted_transforms(job: Job) -> tuple[Transform, ...]:
    """The config's, as far as the last normalisation whose statistics depend on this corpus alone."""
    steps = job.store.track_transforms.get("frames", ())
    own = list(takewhile(lambda step: step.normalize is None or step.normalize.stats is None, steps))
    while own and own[-1].normalize is None:
        own.pop()
    return tuple(own)


def _fit(path: str, job: Job, progress: Callable[[int, int], object]) -> list[PackStatistics]:
    """From the pack itself, which also reads it back against its checksums."""
    corpus, found = Corpus.open(path), {}
    for transforms in filter(None, [_fitted_transforms(job), _GLOBAL]):
        if transforms is _GLOBAL and ((), "global") in found:
            break
        options = {"device": job.store.device, "budget": job.store.budget or DEFAULT_BUDGET, "transforms": transforms}
        with corpus.load(progress=progress, **options) as store:
            assert store.stats is not None
            descriptions = [stage.describe() for stage in plan_stages(transforms, corpus.contents, "frames")]
            places = [number for number, transform in enumerate(transforms) if transform.normalize]
            for number, moments in zip(places, store.stats.stages, strict=True):
                after, arrays = tuple(descriptions[:number]), (moments.count, moments.mean, moments.variance)
                found[after, moments.by] = PackStatistics(moments.by, after, moments.names, arrays)
    return list(found.values())
