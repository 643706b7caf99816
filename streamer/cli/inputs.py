"""Keeps a command from replacing a file that its job depends on."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from streamer.config import Job, like_chain
from streamer.corpus import Contents, FaultLog
from streamer.corpus.opening import open_files
from streamer.errors import ConfigError, DataError, StreamerError
from streamer.formats import ScanRequest, scan_files
from streamer.io.writing import output_path

# What stands before a local path in `file:///data/a.npy` or `zip://a.npy::/data/all.zip`.
_URL_PREFIX = re.compile(r"\A(?:.*://.*::|(?:\w+::)+)?(?:(?:file|local)://)?")


def checked_output(path: Path, overwrite: bool) -> Path:
    path = Path(output_path(path))
    if not overwrite and os.path.lexists(path):
        raise ConfigError(f"{path} exists. Name another file, or replace it with --force.")
    return path


def refuse_input(path: Path, job: Job, contents: Contents, *arguments: str | Path) -> None:
    """`contents` is the job's open corpus, and `arguments` are the paths that the job was made from."""
    if not path.exists():
        return
    try:
        inputs = [*map(os.path.expanduser, arguments), *contents.paths, *_statistics_files(job), *_like_files(job)]
    except StreamerError as error:
        raise ConfigError(f"{path} is left as it is, since `store.like` may depend on it: {error}") from None
    local = (_URL_PREFIX.sub("", name) for name in inputs)
    if any(os.path.exists(name) and path.samefile(name) for name in local):
        raise ConfigError(f"{path} is a file that this job depends on, and is never replaced. Name another file.")


def _like_files(job: Job) -> Iterator[str]:
    for config, model in like_chain(job):
        yield os.path.expanduser(config)
        yield from _statistics_files(model)
        if model.corpus is not None:
            yield from open_files(model.corpus, FaultLog("skip", warns=False)).paths


def _statistics_files(job: Job) -> Iterator[str]:
    for transform in chain(*job.store.track_transforms.values()):
        if transform.normalize and isinstance(transform.normalize.stats, str):
            request = ScanRequest("stats")
            with suppress(DataError):  # the report still lists the files that the scan reached
                yield from (file.path for file in scan_files(transform.normalize.stats, request).files)
            yield from request.report.other_files
