"""`streamer preview`."""

import importlib
from pathlib import Path

from streamer.cli.console import progress_bars
from streamer.cli.inputs import checked_output, refuse_input
from streamer.cli.preview.material import gather_material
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
        with load_job(job, lambda done, total: bars.update(task, completed=done, total=total)) as store:
            refuse_input(path, job, store.corpus.contents, config)
            bars.update(task, description="drawing")
            material = gather_material(store, job.loader, id, start)
        with replacing(path) as file:
            save_figure(material, file, format)
