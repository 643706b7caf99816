"""`streamer preview`."""

import importlib
from pathlib import Path

from streamer.cli.console import counting_frames, progress_bars
from streamer.cli.inputs import checked_output, refuse_input
from streamer.cli.preview.data import collect_preview
from streamer.config import Job
from streamer.errors import ConfigError
from streamer.io.writing import replacing
from streamer.loader.from_config import load_job

_FORMATS = ("png", "svg", "pdf")


def write_preview(job: Job, config: Path, path: Path, id: str | None, start: int) -> None:
    # What can be refused is, before a long wait for the frames.
    job.corpus_options()  # the picture needs the files
    if (format := path.suffix[1:].lower()) not in _FORMATS:
        raise ConfigError(f"{path}: expected a name that ends in .png, .svg or .pdf.")
    path = checked_output(path, overwrite=True)
    try:
        importlib.import_module("matplotlib")
    except ImportError as error:
        raise ConfigError(f"preview needs matplotlib ({error}). Install streamer's extra plot.") from None
    from streamer.cli.preview.figure import save_figure

    with progress_bars() as bars:
        task = bars.add_task("loading", total=None, rate="")
        with load_job(job, counting_frames(bars, task)) as store:
            refuse_input(path, job, store.corpus.contents, config)
            bars.update(task, description="drawing")
            preview = collect_preview(store, job.loader, id, start)
        with replacing(path) as file:
            save_figure(preview, file, format)
