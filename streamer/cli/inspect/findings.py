"""Opens a corpus without stopping at faults, and gathers all that is wrong with it."""

import os
from dataclasses import dataclass

from streamer.cli.console import progress_bars
from streamer.config import CorpusOptions, Job, Normalize, Transform, read_job
from streamer.corpus import Contents, Ledger
from streamer.corpus.ledger import NothingUsableError
from streamer.corpus.opening import open_files
from streamer.errors import ConfigError
from streamer.store.likeness import made_like
from streamer.store.on_host import check_values
from streamer.store.stages import plan_stages


@dataclass
class Findings:
    faults: dict[str, str]
    # Sequences that are no fault, but have nothing to give.
    left_out: dict[str, str]
    warnings: list[str]
    formats: tuple[str, ...] = ()
    # The usable sequences, if there are any. The fields below describe those.
    contents: Contents | None = None
    value_range: tuple[float, float] = (0, 0)
    stored_dim: int = 0


def examine(job: Job) -> Findings:
    ledger = Ledger("skip", warns=False)
    with progress_bars() as bars:
        task = bars.add_task("opening", total=None, rate="")
        try:
            contents = _open(job, ledger)
        except NothingUsableError:
            if not ledger.faults:
                raise
            return _entries_of(ledger)

        transforms = job.store.transforms
        if job.store.like is not None:
            contents, transforms = _inherit(job, contents, ledger)
        records, stages = contents.records, plan_stages(transforms, contents)
        # A normalisation brings large values into a narrow type's range.
        dtype = "float32" if any(transform.normalize for transform in transforms) else job.store.dtype
        bars.update(task, description="checking values", total=int(contents.starts[-1]))
        value_range = check_values(records, dtype, ledger, lambda rows: bars.advance(task, rows))

    findings = _entries_of(ledger)
    findings.formats = records.formats
    usable = ledger.survivors(records.ids)
    if len(usable):
        findings.contents = contents.take(usable) if len(usable) < len(records) else contents
        findings.value_range, findings.stored_dim = value_range, stages[-1].width if stages else records[0].width
    return findings


def _open(job: Job, ledger: Ledger) -> Contents:
    return open_files(CorpusOptions.checked(job.corpus_options()), ledger)


def _entries_of(ledger: Ledger) -> Findings:
    faults = ledger.faults
    left_out = {id: reason for id, reason in ledger.reasons.items() if id not in faults}
    return Findings(faults, left_out, list(dict.fromkeys(ledger.notes)))


def _inherit(job: Job, contents: Contents, ledger: Ledger) -> tuple[Contents, tuple[Transform, ...]]:
    """The classes and transforms that `like` brings, without reading that corpus's frames."""
    visited = set()
    while (path := job.store.like) is not None:
        job = read_job(path)
        if os.path.realpath(path) in visited:
            raise ConfigError(f"{path}: `store.like` leads back to this file.")
        visited.add(os.path.realpath(path))
    model_ledger = Ledger("skip", warns=False)
    model = _open(job, model_ledger)
    ledger.notes += model_ledger.notes
    # Statistics that were given for the other corpus don't apply to this one.
    transforms = tuple(
        Transform(normalize=Normalize(by=transform.normalize.by)) if transform.normalize else transform
        for transform in job.store.transforms
    )
    return made_like(contents, model, ledger), transforms
