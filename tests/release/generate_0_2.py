"""Writes fixtures/0.2.0/ with release 0.2.0 installed: `python tests/release/generate_0_2.py`.

Run it only to pin more of that release. If a test in this folder fails, mend the library and leave the fixtures alone.
"""

import contextlib
import itertools
import tempfile
from pathlib import Path

import interface
import stored_0_2 as stored
from generate import COMMANDS, write_json
from stored_0_2 import FIXTURES

import streamer


def write_stored_files():
    stored.write_sources(Path())
    for name, (_, _, transformed, ranks) in stored.PACKS.items():
        for rank in range(ranks):
            output = FIXTURES / f"{name}.h5"
            streamer.pack(f"{name}.yaml", output, transformed=transformed, force=True, rank=rank, world_size=ranks)
    corpus, states = streamer.Corpus.open(**stored.CORPORA["tracks"]), {}
    corpus.load(device="cpu", transforms=stored.TRANSFORMS).stats.save(FIXTURES / "statistics.npz")
    for order, residence in itertools.product(stored.ORDERS, stored.BUDGETS):
        loader = stored.state_loader(corpus, order, residence, "cpu")
        loader.set_epoch(2)
        batches = iter(loader)
        for _ in range(3):
            next(batches)
        states[f"{residence} {order}"] = [loader.state_dict(), stored.continuation(batches, loader)]
    write_json(FIXTURES / "states.json", states)


def main():
    if streamer.__version__ != "0.2.0":
        raise SystemExit("Install release 0.2.0.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_stored_files()
    write_json(FIXTURES / "python.json", interface.python_names("cpu"))
    write_json(FIXTURES / "command-line.json", interface.command_line(COMMANDS))


if __name__ == "__main__":
    main()
