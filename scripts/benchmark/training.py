"""Samples a second while training the MLP of train_torch.py, for each way of feeding it."""

import statistics
from collections.abc import Callable, Iterable
from itertools import repeat

import torch
import torch.nn.functional as F

from benchmark import peers
from benchmark.measuring import Figures, seconds
from benchmark.workloads import Workload
from train_torch import make_model

# The shape of the spoken-digit corpus after deltas.
WORK = Workload(112_896, 120, 15, 256, classes=60, dropout=0.1, sequence_frames=42)
STEPS = WORK.frames // WORK.batch_size
# The differences are about a percent, so contenders take turns, and each is set against its own round's ceiling.
ROUNDS = 15


def _trainer() -> Callable[[torch.Tensor, torch.Tensor], None]:
    model = make_model(WORK.window * WORK.features, WORK.classes).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True, capturable=True)

    def train(x: torch.Tensor, y: torch.Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    return train


def _graphed(step: Callable[[], None]) -> Callable[[], None]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def epoch(step: object = step) -> None:  # the graph uses memory that `step` keeps alive
        for _ in range(STEPS):
            graph.replay()

    return epoch


def training() -> Figures:
    loader = WORK.loader(WORK.store("cuda"), "torch")
    WORK.check_loader(loader)
    constant, feed = loader.batch(0), loader.feed()
    frames, labels = WORK.tensors("cuda")
    order = torch.randperm(WORK.frames, device="cuda")
    index, rows = peers.indexer(WORK, frames, labels), order.view(STEPS, -1)
    counter = torch.zeros(1, dtype=torch.long, device="cuda")
    train, train_constant, train_indexed, train_fed = (_trainer() for _ in range(4))

    def eager(batches: Callable[[], Iterable]) -> Callable[[], None]:
        def epoch() -> None:
            for x, y in batches():
                train(x, y)

        return epoch

    def indexed_step() -> None:
        train_indexed(*index(rows[counter % STEPS][0]))
        counter.add_(1)

    def fed_step() -> None:
        feed.step()
        train_fed(feed.x, feed.y)

    # The first of each group is its ceiling.
    groups = [
        {
            "eager, one constant batch": eager(lambda: repeat(constant, STEPS)),
            "eager, this loader": eager(lambda: loader),
            "eager, indexing on the GPU": eager(peers.torch_batches(WORK, frames, labels, order, compiled=False)),
        },
        {
            "graph, one constant batch": _graphed(lambda: train_constant(*constant)),
            "graph, the feed": _graphed(fed_step),
            "graph, indexing captured": _graphed(indexed_step),
        },
    ]
    figures: Figures = {}
    for group in groups:
        figures |= _take_turns(group, ROUNDS)
    ceiling = next(iter(groups[0].items()))
    dataloader = {"eager, DataLoader": eager(peers.dataloader_batches(WORK, order))}
    return _take_turns(dict([ceiling]) | dataloader, 3) | figures


def _take_turns(epochs: dict[str, Callable[[], None]], rounds: int) -> Figures:
    times: dict[str, list[float]] = {name: [] for name in epochs}
    for round in range(rounds + 1):
        for name in list(epochs)[:: -1 if round % 2 else 1]:
            times[name].append(seconds(epochs[name]))
    ceiling = next(iter(times.values()))[1:]
    figures: Figures = {}
    for name, (_warm_up, *measured) in times.items():
        over = [100 * (time / best - 1) for time, best in zip(measured, ceiling, strict=True)]
        low, middle, high = statistics.quantiles(over, method="inclusive")
        figures[name] = {
            "samples/s": WORK.frames / statistics.median(measured),
            "µs a step": statistics.median(measured) / STEPS * 1e6,
            "over its ceiling, %": middle,
            "lower quartile": low,
            "upper quartile": high,
        }
    return figures
