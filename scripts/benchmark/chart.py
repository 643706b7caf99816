"""Draws the GPU batch times."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmark.batches import DATALOADER, EAGER, LIMIT, OURS, STRONGEST
from benchmark.measuring import Figures
from streamer.io.writing import replacing

COLOURS = {DATALOADER: "#c9ccd1", EAGER: "#a3a8b0", STRONGEST: "#6e7580", OURS: "#1769aa"}


def draw(figures: Figures, hardware: str, path: str) -> None:
    workloads = list(figures[OURS])
    rows = [row for row in COLOURS if row in figures]
    figure = Figure(figsize=(2 + 2.3 * len(workloads), 2.6), layout="constrained")
    panels = figure.subplots(1, len(workloads), sharex=True, sharey=True, squeeze=False)[0]
    for panel, workload in zip(panels, workloads, strict=True):
        times = [figures[row][workload] for row in rows]
        bars = panel.barh(rows, times, color=[COLOURS[row] for row in rows], log=True)
        panel.bar_label(
            bars, [f"{time:,.0f}" if time >= 20 else f"{time:.1f}" for time in times], padding=3, fontsize=9
        )
        panel.axvline(figures[LIMIT][workload], color="#c62828", linestyle="--", linewidth=1)
        panel.set(title=workload, xlim=(0.3, 2e6), xticks=[1, 100, 10_000], ylim=(len(rows) - 0.4, -0.6))
        panel.minorticks_off()
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(f"Microseconds a batch on an {hardware}, log scale. Dashed: the memory limit.", fontsize=10)
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or None, dpi=110)
