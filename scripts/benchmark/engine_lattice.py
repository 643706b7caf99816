"""The Gaussian filter on a GPU and on the CPU, as the number of points grows."""

import numpy as np

from benchmark.measuring import Figures, median_seconds
from streamer.engine import Engine, Lattice

CHANNELS = 21
COUNTS = (250_000, 1_000_000, 4_000_000)
# Beyond this the CPU takes most of a minute.
MOST_FOR_THE_CPU = 1_000_000


def _frames(count: int) -> tuple[np.ndarray, list[float]]:
    """Time, and four features that hold for ten frames at a time, with noise."""
    random = np.random.default_rng(0)
    features = random.normal(size=(count // 10, 4)).repeat(10, axis=0) + random.normal(0, 0.2, (count, 4))
    return np.column_stack([np.arange(count), features]), [5, 1, 1, 1, 1]


def _picture(count: int) -> tuple[np.ndarray, list[float]]:
    """Two coordinates, and three colours that vary slowly, with noise."""
    random = np.random.default_rng(0)
    places = np.column_stack(np.divmod(np.arange(count), 1000))
    colours = 0.5 + 0.4 * np.sin(places @ random.normal(0, 0.02, (2, 3))) + random.normal(0, 0.03, (count, 3))
    return np.column_stack([places, colours]), [8, 8, 0.125, 0.125, 0.125]


def lattice_figures() -> Figures:
    figures: Figures = {}
    for name, make in {"frames": _frames, "picture": _picture}.items():
        for count in COUNTS:
            ref, std = make(count)
            values = np.random.default_rng(1).random((count, CHANNELS), np.float32)
            row = figures[f"{name}, {count:,} points"] = {}
            (row["GPU, ms"], row["reused: GPU, ms"]), on_gpu = _time(Engine("cuda"), ref, values, std)
            if count <= MOST_FOR_THE_CPU:
                (row["CPU, ms"], row["reused: CPU, ms"]), on_cpu = _time(Engine("cpu"), ref, values, std)
                assert np.abs(on_gpu[::97] - on_cpu[::97]).max() < 1e-5
                row["CPU / GPU"] = row["CPU, ms"] / row["GPU, ms"]
                row["reused: CPU / GPU"] = row["reused: CPU, ms"] / row["reused: GPU, ms"]
    return figures


def _time(engine: Engine, ref: np.ndarray, values: np.ndarray, std: list[float]) -> tuple[list[float], np.ndarray]:
    ref, values = engine.asarray(ref), engine.asarray(values)
    lattice = Lattice(engine, ref, std)
    works = (lambda: engine.gaussian_filter(ref, values, std), lambda: lattice.filter(values))
    times = [1e3 * median_seconds(lambda work=work: (work(), engine.synchronize()), 3) for work in works]
    return times, engine.to_numpy(lattice.filter(values))
