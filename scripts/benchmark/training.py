"""Samples a second while training the MLP of train_torch.py, for each way of feeding it."""

import statistics
from collections.abc import Callable, Iterable
from itertools import chain

import torch
import torch.nn.functional as F

from benchmark import peers
from benchmark.measuring import Figures, seconds_in_turns
from benchmark.workloads import Workload
from train_torch import make_model

# The shape of the spoken-digit corpus after deltas.
WORK = Workload(112_896, 120, 15, 256, classes=60, dropout=0.1, sequence_frames=42)
STEPS = WORK.frames // WORK.batch_size
# The differences are about a percent, and a host's speed drifts by more, so contenders take short turns.
STEPS_A_TURN = 21
TURNS = 210

Step = Callable[[], None]


def _trainer(capturable: bool) -> Callable[[torch.Tensor, torch.Tensor], None]:
    torch.manual_seed(0)
    model = make_model(WORK.window * WORK.features, WORK.classes).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True, capturable=capturable)

    def train(x: torch.Tensor, y: torch.Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    return train


def graphed(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def training() -> Figures:
    loader = WORK.loader(WORK.store("cuda"), "torch")
    WORK.check_loader(loader)
    constant, feed = loader.batch(0), loader.feed()
    frames, labels = WORK.tensors("cuda")
    order = torch.randperm(WORK.frames, device="cuda")
    index, rows = peers.indexer(WORK, frames, labels), order.view(STEPS, -1)
    counter = torch.zeros(1, dtype=torch.long, device="cuda")
    # Contenders share a model, since a step's time depends a little on the weights.
    train, train_in_graph = _trainer(capturable=False), _trainer(capturable=True)

    def eager(epoch: Callable[[], Iterable]) -> Step:
        batches = chain.from_iterable(iter(epoch, None))
        return lambda: train(*next(batches))

    def indexed_step() -> None:
        train_in_graph(*index(rows[counter % STEPS][0]))
        counter.add_(1)

    def fed_step() -> None:
        feed.step()
        train_in_graph(feed.x, feed.y)

    # The first of each group is its ceiling.
    ceiling = {"eager, one constant batch": lambda: train(*constant)}
    on_device = {
        "eager, this loader": eager(lambda: loader),
        "eager, indexing on the GPU": eager(peers.torch_batches(WORK, frames, labels, order, compiled=False)),
    }
    graphs = {
        "graph, one constant batch": graphed(lambda: train_in_graph(*constant)),
        "graph, the feed": graphed(fed_step),
        "graph, indexing captured": graphed(indexed_step),
    }
    figures = _take_turns(ceiling | on_device, STEPS_A_TURN, TURNS) | _take_turns(graphs, STEPS, 10)
    # Whole epochs, or its workers would fill their queues during the ceiling's turn.
    dataloader = {"eager, DataLoader": eager(peers.dataloader_batches(WORK, order))}
    return figures | {name: _take_turns(ceiling | dataloader, STEPS, 3)[name] for name in dataloader}


def _take_turns(steps: dict[str, Step], length: int, turns: int) -> Figures:
    works = {name: lambda step=step: [step() for _ in range(length)] for name, step in steps.items()}
    times = {name: [time / length for time in turn] for name, turn in seconds_in_turns(works, turns).items()}
    ceiling = next(iter(times.values()))
    figures: Figures = {}
    for name, measured in times.items():
        over = [100 * (time - best) / statistics.mean(ceiling) for time, best in zip(measured, ceiling, strict=True)]
        figures[name] = {
            "samples/s": WORK.batch_size / statistics.mean(measured),
            "µs a step": statistics.mean(measured) * 1e6,
            "over its ceiling, %": statistics.mean(over),
            "standard error": statistics.stdev(over) / turns**0.5,
        }
    return figures
