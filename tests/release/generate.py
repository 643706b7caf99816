"""Writes fixtures/ from a checkout of release 0.1.0: `PYTHONPATH=RELEASE python tests/release/generate.py`.

Run it only to pin more of that release. If a test in this folder fails, mend the library and leave the fixtures alone.
"""

import json
import tempfile
from pathlib import Path

import interface
import numpy as np
import orders
import stored
from stored import FIXTURES

import streamer
from streamer.engine import Engine

COMMANDS = ["", "run", "demo", "inspect", "preview", "pack", "serve", "status", "stop", "schema"]


def write_json(path, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_pack(corpus, scratch):
    np.savez(scratch / "frames.npz", **{id: corpus[id][0] for id in corpus})
    np.savez(scratch / "labels.npz", **{id: corpus[id][1] for id in corpus})
    speakers = dict(zip(corpus.ids, corpus.speakers, strict=True))
    files = {"frames": "frames.npz", "labels": "labels.npz", "speakers": speakers, "classes": corpus.class_names}
    config = scratch / "pack.yaml"
    config.write_text(json.dumps({"corpus": files, "store": {"device": "cpu", "transforms": stored.TRANSFORMS}}))
    interface.run_commands(["pack", str(config), "-o", str(FIXTURES / "pack.h5"), "--force"])


def write_stored_files(scratch):
    corpus, states, values = orders.make_corpus(stored.LENGTHS, width=2), {}, {}
    write_pack(corpus, scratch)
    store = corpus.load(device="cpu", transforms=stored.TRANSFORMS)
    store.stats.save(FIXTURES / "statistics.npz")
    values |= {"mean": store.stats.mean, "std": store.stats.std, "transformed": stored.every_ninth_frame(store)}
    values["with saved statistics"] = stored.every_ninth_frame(stored.with_saved_statistics(corpus, "cpu"))

    for name in stored.STATES:
        loader = stored.state_loader(name, corpus, "cpu")
        loader.set_epoch(2)
        batches = iter(loader)
        for _ in range(3):
            next(batches)
        states[name] = loader.state_dict()
        values[f"{name} x"], values[f"{name} y"] = stored.continuation(batches, loader)

    engine = Engine("cpu", seed=2**40 + 3)
    stored.engine_draws(engine)
    states["engine"], values["engine"] = engine.state_dict(), stored.engine_draws(engine)
    engine.save_params(FIXTURES / "parameters.h5", stored.PARAMETERS)

    streamer.write_scores(FIXTURES / "scores.h5", stored.SCORES)
    streamer.write_scores(scp := FIXTURES / "scores.scp", stored.SCORES)
    scp.write_text(scp.read_text().replace(f"{FIXTURES}/", ""))  # it names the ark by its absolute path
    write_json(FIXTURES / "states.json", states)
    np.savez_compressed(FIXTURES / "values.npz", **values)


def main():
    if Path(streamer.__file__).parents[1] == Path(__file__).parents[2] or streamer.__version__ != "0.1.0":
        raise SystemExit("Put a checkout of release 0.1.0 on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as folder:
        write_stored_files(Path(folder))
        large = {budget: orders.describe_large_epoch(Path(folder), budget, "cpu") for budget in orders.LARGE_BUDGETS}
    epochs = {name: orders.describe_epoch(case, "cpu") for name, case in orders.CASES.items()}
    write_json(FIXTURES / "orders.json", epochs | large)
    write_json(FIXTURES / "python.json", interface.python_names("cpu"))
    write_json(FIXTURES / "command-line.json", interface.command_line(COMMANDS))


if __name__ == "__main__":
    main()
