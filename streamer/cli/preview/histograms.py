"""Draws how classes, values and lengths are spread."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator
from numpy.typing import NDArray

from streamer.cli.preview.style import BLUE, class_colours, class_name, whole_ticks

# More classes than this are a curve, from the commonest to the rarest.
MOST_BARS = 100
MOST_POINTS, MOST_VALUES, BINS = 4000, 1 << 22, 40
# That fit side by side under the bars.
CHARACTERS, UPRIGHT_NAMES = 100, 64


def draw_class_counts(axes: Axes, counts: NDArray[np.int64], names: list[str] | None) -> None:
    numbers, used = np.arange(len(counts)), counts[counts > 0]
    if len(counts) <= MOST_BARS:
        axes.bar(numbers, counts, color=class_colours(numbers))
        axes.set_xlabel("class")
    else:
        step = -(-len(counts) // MOST_POINTS)
        edges = np.append(numbers[::step], len(counts)) - 0.5
        axes.stairs(np.sort(counts)[::-1][::step], edges, fill=True, color=BLUE)
        axes.set_xlabel("classes, from the commonest to the rarest")
    axes.set(xlim=(-0.7, len(counts) - 0.3), ylabel="frames")

    if len(counts) <= (MOST_BARS if names else 24):
        labels = [class_name(names, number) for number in range(len(counts))]
        crowded = (max(map(len, labels)) + 1) * len(labels) > CHARACTERS
        size = 8 * min(UPRIGHT_NAMES / len(labels), 1) if crowded else 8
        axes.set_xticks(numbers, labels, rotation=90 if crowded else 0, size=size)
    else:
        whole_ticks(axes.xaxis)
    if len(used) and used.max() > 200 * used.min():
        axes.set(yscale="log", ylim=(0.7, 1.5 * used.max()), ylabel="frames (log scale)")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(0, 1.05 * max(counts.max(), 1))
        whole_ticks(axes.yaxis, 4)


def draw_spread(axes: Axes, matrix: NDArray[Any], title: str) -> None:
    values = matrix[:: -(-matrix.size // MOST_VALUES)].ravel().astype(np.float64)
    margin = 0 if np.ptp(values) else max(abs(values[0]), 1) / 2
    span = (values.min() - margin, values.max() + margin)
    axes.hist(values, BINS, range=span, weights=np.full(len(values), 100 / len(values)), color=BLUE, rwidth=0.9)
    axes.set(xlabel=title, ylabel="% of values")


def draw_lengths(axes: Axes, lengths: NDArray[np.int64]) -> None:
    width = int(np.ptp(lengths)) // BINS + 1
    axes.hist(lengths, (np.arange(lengths.min(), lengths.max() + width + 1, width) - 0.5).tolist(), color=BLUE)
    axes.set(xlabel="length in frames", ylabel="sequences")
    if np.ptp(lengths) < 5:
        axes.set_xlim(max(lengths.min() - 3, 0), lengths.max() + 3)
    whole_ticks(axes.xaxis, 4 if lengths.max() < 10_000 else 2)
    whole_ticks(axes.yaxis, 4)
