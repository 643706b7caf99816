"""Opens a corpus without stopping at faults, and gathers all that is wrong with it."""

import os
import warnings
from dataclasses import dataclass, field

from streamer.cli.console import progress_bars
from streamer.config import Job, Normalize, Transform, read_job
from streamer.corpus import Contents, Corpus, Ledger
from streamer.corpus.ledger import NothingUsableError
from streamer.errors import ConfigError, DataError, DataWarning
from streamer.store.likeness import with_classes
from streamer.store.on_host import check_values
from streamer.store.stages import plan_stages


@dataclass
class Findings:
    faults: dict[str, str]
    # Sequences that are no fault, but have nothing to give.
    left_out: dict[str, str]
    warnings: list[str] = field(default_factory=list)
    formats: tuple[str, ...] = ()
    # The usable sequences, if there are any. The fields below describe those.
    contents: Contents | None = None
    value_range: tuple[float, float] = (0, 0)
    stored_dim: int = 0


def examine(job: Job) -> Findings:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        findings = _examine(job)
    # A warning may begin by summing up the skipped sequences, which the report lists in full.
    others = (str(warning.message).rpartition("`skipped` has every reason.")[2].strip() for warning in caught)
    findings.warnings += dict.fromkeys(filter(None, others))
    return findings


def _examine(job: Job) -> Findings:
    with progress_bars() as bars:
        task = bars.add_task("opening", total=None, rate="")
        try:
            contents = _open(job)
        except NothingUsableError as error:
            findings = _sorted_out(error.reasons)
            if not findings.faults:
                raise
            return findings

        ledger, transforms = Ledger("skip"), job.store.transforms
        if job.store.like is not None:
            contents, transforms = _inherit(job, contents, ledger)
        records, stages = contents.records, plan_stages(transforms, contents)
        # A normalisation brings large values into a narrow type's range.
        dtype = "float32" if any(transform.normalize for transform in transforms) else job.store.dtype
        bars.update(task, description="checking values", total=int(contents.starts[-1]))
        value_range = check_values(records, dtype, ledger, lambda rows: bars.advance(task, rows))

    findings = _sorted_out(contents.skipped | ledger.reasons)
    findings.formats = records.formats
    usable = ledger.survivors(records.ids)
    if len(usable):
        findings.contents = contents.take(usable) if ledger.reasons else contents
        findings.value_range, findings.stored_dim = value_range, stages[-1].width if stages else records[0].width
    return findings


def _open(job: Job) -> Contents:
    return Corpus.open(**job.corpus_options() | {"on_error": "skip"})._contents


def _sorted_out(reasons: dict[str, str]) -> Findings:
    """A fault's message names its file. The other reasons read like "it has no labels"."""
    left_out = {id: reason for id, reason in reasons.items() if reason.startswith("it ")}
    return Findings({id: reason for id, reason in reasons.items() if id not in left_out}, left_out)


def _inherit(job: Job, contents: Contents, ledger: Ledger) -> tuple[Contents, tuple[Transform, ...]]:
    """The classes and transforms that `like` brings, without reading that corpus's frames."""
    visited = set()
    while (path := job.store.like) is not None:
        job = read_job(path)
        if os.path.realpath(path) in visited:
            raise ConfigError(f"{path}: `store.like` leads back to this file.")
        visited.add(os.path.realpath(path))
    model = _open(job)
    ours, theirs = contents.records[0].width, model.records[0].width
    if ours != theirs:
        raise DataError(f"expected {theirs} features a frame as in the `like` store, found {ours}.")
    # Statistics that were given for the other corpus don't apply to this one.
    transforms = tuple(
        Transform(normalize=Normalize(by=transform.normalize.by)) if transform.normalize else transform
        for transform in job.store.transforms
    )
    return with_classes(contents, model, ledger), transforms
