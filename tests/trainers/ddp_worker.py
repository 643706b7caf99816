"""One rank of a torchrun job. It runs the scenes that it is given, and writes what it saw to rank<N>.json."""

import json
import os
import signal
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as distributed

import streamer
import streamer.distributed.board

BUDGETS = {"resident": None, "streamed": 60_000}
NORMALIZE = [{"normalize": "global"}]
GLOBAL_BATCH = 600
KILLED_AFTER = 13


def load(kind, **options):
    return streamer.Corpus.open("frames", labels="labels.npz").load(device="cpu", budget=BUDGETS[kind], **options)


def make_loader(kind, **options):
    size = GLOBAL_BATCH // distributed.get_world_size()
    return streamer.Loader(load(kind), batch_size=size, targets="index", framework="torch", **options)


def train(batches):
    """The frame numbers of each batch. A rank with a batch too many would hang in `backward`."""
    model, seen = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 3)), []
    for x, y in batches:
        torch.nn.functional.cross_entropy(model(x / 1e4), y).backward()
        seen.append(x[:, 0].int().tolist())
    return seen


def epochs():
    loaders = {kind: make_loader(kind) for kind in BUDGETS}
    return {kind: [train(loader), train(loader)] for kind, loader in loaders.items()}


def first_pass():
    distributed.barrier()
    store = load("streamed", transforms=NORMALIZE)
    return {"bytes": store.bytes_read, "std": store.stats.std.tolist(), "data": store.data.fingerprint}


def track_ranges():
    distributed.barrier()
    corpus = streamer.Corpus.open("frames", tracks={"copy": "frames"})
    store = corpus.load(
        device="cpu", budget=BUDGETS["streamed"], transforms={"copy": [{"normalize": {"range": [0, 1]}}]}
    )
    return {"bytes": store.bytes_read, "extremes": [store.stats["copy"].min.tolist(), store.stats["copy"].max.tolist()]}


def faults():
    def attempt(on_error):
        try:
            corpus = streamer.Corpus.open("faulty", on_error=on_error)
            return corpus.load(device="cpu", budget=BUDGETS["streamed"]).corpus.skipped
        except streamer.DataError as error:
            return str(error)

    return [attempt("raise"), attempt("skip")]


def mismatches():
    odd, errors = distributed.get_rank() == 1, []
    other_data = streamer.Corpus.from_arrays([[1.0, 2.0 + odd] * 50]).load(device="cpu")
    streamer.distributed.board.ARRIVAL_SECONDS = 1
    for loader in (make_loader("resident", seed=5, drop_last=odd), streamer.Loader(other_data)):
        distributed.barrier()
        try:
            next(iter(loader))
        except streamer.ConfigError as error:
            errors.append(str(error))
    return errors


def alone():
    """What only one rank does mustn't hang it, nor upset what all do next."""
    streamer.distributed.board.ARRIVAL_SECONDS, samples = 0.5, None
    if distributed.get_rank() == 0:
        store = load("streamed", transforms=[{"deltas": 1}])
        samples = sum(len(x) for x, _ in streamer.Loader(store, world_size=1))
        next(iter(streamer.Loader(store)))
    streamer.distributed.board.ARRIVAL_SECONDS = 60
    return samples, len(train(make_loader("resident", seed=9)))


def interrupted():
    seen = {}
    for kind in BUDGETS:
        loader = make_loader(kind)
        seen[kind] = train(islice(loader, KILLED_AFTER))
        if distributed.get_rank() == 0:
            Path(f"{kind}.state").write_text(json.dumps(loader.state_dict()))
    return seen


def resumed():
    seen = {}
    for kind in BUDGETS:
        loader = make_loader(kind)
        try:
            loader.load_state_dict(json.loads(Path(f"{kind}.state").read_text()))
        except streamer.ConfigError as error:
            seen[kind] = str(error)
        else:
            loader.set_epoch(0)  # as an epoch loop would
            seen[kind] = train(loader)
    return seen


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    streamer.distributed.board.ARRIVAL_SECONDS = 60  # a busy machine may be slow to compile kernels
    results = {scene: globals()[scene]() for scene in sys.argv[1:]}
    Path(f"rank{distributed.get_rank()}.json").write_text(json.dumps(results))
    distributed.barrier()
    if "interrupted" in results:
        os.kill(os.getpid(), signal.SIGKILL)
    distributed.destroy_process_group()
