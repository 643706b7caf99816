"""Timing, the yardsticks, and printing."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch
from rich import box
from rich.console import Console
from rich.table import Table

REPEATS = 5

# Rows by columns.
Figures = dict[str, dict[str, float]]


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds(work: Callable[[], object]) -> float:
    synchronize()
    started = time.perf_counter()
    result = work()  # freed after the clock stops
    synchronize()
    elapsed = time.perf_counter() - started
    del result
    return elapsed


def median_seconds(work: Callable[[], object], repeats: int = REPEATS) -> float:
    seconds(work)
    return statistics.median(seconds(work) for _ in range(repeats))


def seconds_in_turns(works: Mapping[str, Callable[[], object]], turns: int) -> dict[str, list[float]]:
    """Each one's times, forwards and backwards by turns, after a turn to warm up."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for turn in range(turns + 1):
        for name, work in list(works.items())[:: -1 if turn % 2 else 1]:
            times[name].append(seconds(work))
    return {name: measured[1:] for name, measured in times.items()}


def copy_rate() -> float:
    """Bytes read and written a second by a large device-to-device copy."""
    source = torch.rand(1 << 29, device="cuda")
    target = torch.empty_like(source)
    return 20 * 2 * source.nbytes / median_seconds(lambda: [target.copy_(source) for _ in range(20)])


def show(title: str, figures: Mapping[str, Mapping[str, float]]) -> None:
    columns = list(dict.fromkeys(column for row in figures.values() for column in row))
    table = Table("", *columns, box=box.MARKDOWN)
    for name, row in figures.items():
        table.add_row(name, *(_number(row[column]) if column in row else "" for column in columns))
    print(title, flush=True)
    Console(width=200, markup=False).print(table)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
