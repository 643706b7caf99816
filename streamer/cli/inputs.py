"""Keeps a command from writing over what it shouldn't."""

import os
from collections.abc import Iterator
from pathlib import Path

from streamer.config import Job
from streamer.corpus import Contents
from streamer.errors import ConfigError


def refuse_overwriting(path: Path) -> None:
    if os.path.lexists(path):
        raise ConfigError(f"{path} exists. Name another file, or replace it with --force.")


def refuse_input(path: Path, job: Job, contents: Contents, *others: Path) -> None:
    sources = [*contents.paths, *_statistics_files(job), *map(str, others)] if path.exists() else []
    if any(os.path.exists(source) and path.samefile(source) for source in sources):
        raise ConfigError(f"{path} is part of the corpus or its config, and is never replaced. Name another file.")


def _statistics_files(job: Job) -> Iterator[str]:
    paths = [job.store.like, *(step.normalize.stats for step in job.store.transforms if step.normalize)]
    return (path for path in paths if isinstance(path, str))
