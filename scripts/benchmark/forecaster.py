"""Seconds an epoch while training a linear forecaster, for each way of feeding it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import streamer
from benchmark.measuring import Figures, median_seconds
from benchmark.output_peers import MOST_WORKERS, Samples, dataloader_batches
from benchmark.output_workloads import Forecast, spans, window_moments
from benchmark.peers import Batches
from benchmark.training import graphed

PAST, FUTURE, BATCH_SIZE = Forecast.PAST, Forecast.FUTURE, 32
OUTPUTS = {
    "past": {"offset": -PAST, "length": PAST, "transforms": [{"normalize": "window"}]},
    "future": {"length": FUTURE, "transforms": [{"normalize": {"like": "past"}}]},
}
# After one to warm up. Every contender trains for as many, so their losses can be compared.
TIMED_EPOCHS = 3
WORKER_COUNTS = sorted({min(count, MOST_WORKERS) for count in (0, 4, 8, MOST_WORKERS)})
TRIAL_BATCHES = 112
LOSS_TOLERANCE = 0.05

FEED, LOADER = "streamer, the feed in a graph", "streamer, the loader"


class Forecaster:
    """One linear map from a column's past to its future, shared by all columns, and its optimiser."""

    def __init__(self, device: str, capturable: bool = False) -> None:
        torch.manual_seed(0)
        self.model = torch.nn.Linear(PAST, FUTURE).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-3, fused=True, capturable=capturable)

    def loss(self, past: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
        return F.mse_loss(self.model(past), future)

    def step(self, past: torch.Tensor, future: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(past, future).backward()
        self.optimizer.step()

    def train(self, batches: Batches) -> None:
        for past, future in batches():
            self.step(past, future)


def hourly_series(rows: int, columns: int) -> np.ndarray:
    """Daily and weekly cycles in noise, so that there is something to learn, at a level and size for each column."""
    random, hours = np.random.default_rng(0), np.arange(rows)[:, None]
    cycles = sum(np.sin(2 * np.pi * (hours / period + random.random(columns))) for period in (24, 168))
    series = cycles + 0.5 * random.standard_normal((rows, columns))
    return (series * random.uniform(1, 10, columns) + random.uniform(0, 50, columns)).astype(np.float32)


def normalised(past: torch.Tensor, future: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Both by the past's mean and scale, with time last."""
    mean, scale = window_moments(past)
    return ((past - mean) / scale).mT, ((future - mean) / scale).mT


def windows(series: np.ndarray, anchors: torch.Tensor, device: str, workers: int) -> Batches:
    samples = Samples(lambda anchor: (series[anchor - PAST : anchor], series[anchor : anchor + FUTURE]), anchors)
    return dataloader_batches(samples, normalised, device, BATCH_SIZE, workers, shuffle=True)


def best_workers(series: np.ndarray, anchors: torch.Tensor, device: str) -> int:
    def trial(workers: int) -> float:
        batches = windows(series, anchors[: TRIAL_BATCHES * BATCH_SIZE], device, workers)
        return median_seconds(partial(Forecaster(device).train, batches), repeats=1)

    return min(WORKER_COUNTS, key=trial)


def fed_epoch(forecaster: Forecaster, loader: streamer.Loader, in_graph: bool) -> Callable[[], object]:
    feed = loader.feed()

    def step() -> None:
        feed.step()
        forecaster.step(feed.batch["past"], feed.batch["future"])

    replay = graphed(step) if in_graph else step
    return lambda: [replay() for _ in range(len(feed))]


def check_losses(losses: dict[str, float], untrained: float) -> None:
    """Raise unless every contender learned, and as well as the others."""
    best, worst = min(losses.values()), max(losses.values())
    if not all(loss < untrained / 2 for loss in losses.values()) or worst > best * (1 + LOSS_TOLERANCE):
        raise AssertionError(f"the contenders did not learn alike: from a loss of {untrained:.4g} to {losses}")


def forecaster_epochs(device: str, with_peers: bool, rows: int = 26_304, columns: int = 321) -> Figures:
    series, anchors = hourly_series(rows, columns), torch.arange(PAST, rows - FUTURE + 1)
    table, some = torch.from_numpy(series), anchors[:: max(len(anchors) // 64, 1)]
    scored = [span.to(device) for span in normalised(spans(table, some - PAST, PAST), spans(table, some, FUTURE))]
    figures: Figures = {}

    def measure(row: str, forecaster: Forecaster, epoch: Callable[[], object]) -> None:
        time = median_seconds(epoch, TIMED_EPOCHS)
        figures[row] = {
            "seconds an epoch": time,
            "µs a step": time / (len(anchors) // BATCH_SIZE) * 1e6,
            "final loss": forecaster.loss(*scored).item(),
        }

    with streamer.Corpus.from_arrays([series]).load(device=device) as store:
        options = {"batch_size": BATCH_SIZE, "edge": "drop", "layout": "channels", "drop_last": True}
        loader = streamer.Loader(store, outputs=OUTPUTS, framework="torch", **options)
        # The graph comes first, since a DataLoader's pinning thread would break its capture.
        on_gpu = device != "cpu"
        fed, eager = Forecaster(device, capturable=on_gpu), Forecaster(device)
        measure(FEED, fed, fed_epoch(fed, loader, in_graph=on_gpu))
        measure(LOADER, eager, partial(eager.train, lambda: ((batch["past"], batch["future"]) for batch in loader)))
    if with_peers:
        workers, peer = best_workers(series, anchors, device), Forecaster(device)
        dataloader = f"DataLoader, pinned, {workers} workers"
        measure(dataloader, peer, partial(peer.train, windows(series, anchors, device, workers)))
        for row in figures.values():
            row["times DataLoader"] = figures[dataloader]["seconds an epoch"] / row["seconds an epoch"]
    check_losses({name: row["final loss"] for name, row in figures.items()}, Forecaster(device).loss(*scored).item())
    return figures
