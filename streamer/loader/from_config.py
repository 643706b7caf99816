"""Opens and loads what a YAML job describes."""

import os
from collections.abc import Callable

from streamer.config import Job, read_job
from streamer.corpus import Corpus
from streamer.errors import ConfigError
from streamer.store import Store


def load_job(job: Job, progress: Callable[[int, int], object] | None = None, within: tuple[str, ...] = ()) -> Store:
    """`within` holds the configs whose `like` led here."""
    options = dict(job.store)
    corpus = Corpus.open(**dict(job.corpus))
    if isinstance(path := options["like"], str):
        model = read_job(path, [f"store.device={job.store.device}"])
        if os.path.realpath(path) in within:
            raise ConfigError(f"{path}: `store.like` leads back to this file.")
        # Only its statistics and classes are needed, and those outlive the frames.
        options["like"] = load_job(model, progress, (*within, os.path.realpath(path)))
        options["like"].close()
    return corpus.load(progress=progress, **options)
