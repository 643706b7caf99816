"""The command line. Results go to stdout and progress to stderr; a user's mistake exits with 2."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import streamer
from streamer.cli.console import print_note
from streamer.cli.demo import write_demo
from streamer.cli.run import run_job
from streamer.config import read_job

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Epochs = Annotated[int | None, typer.Option(min=0, help="Epochs to stream, in place of the config's.")]
DeviceName = Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N, in place of the config's.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as one JSON object.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"streamer {streamer.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Stream shuffled context-window batches from frame files. Try: streamer demo"""


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="A YAML file with corpus, store and loader blocks.")],
    epochs: Epochs = None,
    device: DeviceName = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override an option, as in loader.window=21. Repeatable."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Load a corpus, stream its epochs and report the rates.

    Example: streamer run train.yaml --epochs 3 --set loader.window=21
    """
    flags = {"epochs": epochs, "store.device": device}
    overrides = [f"{name}={value}" for name, value in flags.items() if value is not None]
    run_job(read_job(config, [*(settings or ()), *overrides]), as_json)


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(help="Where the corpus and its YAML go.")] = Path("streamer-demo"),
    epochs: Epochs = None,
    device: DeviceName = None,
    as_json: AsJson = False,
) -> None:
    """Write a small synthetic corpus with its YAML, and run it."""
    config = write_demo(folder)
    print_note(f"A synthetic corpus (generated, not speech) and its config are in {folder}.")
    print_note(f"Running: streamer run {config}")
    run(config, epochs, device, None, as_json)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print_note(f"warning: {message}")


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="streamer")
    except streamer.StreamerError as error:
        print_note(f"error: {error}")
        raise SystemExit(2) from None
