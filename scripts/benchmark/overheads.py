"""What a reshuffle or a resume takes, and how much device memory loading and batching use."""

import threading
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import cupy
import torch

from benchmark.batches import drain
from benchmark.measuring import Figures, median_seconds, synchronize
from benchmark.workloads import WORKLOADS

MIB = 1 << 20
SPEECH_TRANSFORMS = [{"deltas": 2}, {"normalize": "global"}]


def resume() -> Figures:
    return {f"{frames // 10**6} M frames": _time_resume(frames) for frames in (1_000_000, 100_000_000)}


def _time_resume(frames: int) -> dict[str, float]:
    work = replace(WORKLOADS["hybrid"], frames=frames)
    with work.store("cuda") as store:
        loader = work.loader(store, "torch")
        drain(islice(loader, 1000))
        state = loader.state_dict()

        def restart() -> object:
            loader.reshuffle()
            loader.load_state_dict(state)
            return next(iter(loader))

        return {"µs": median_seconds(restart, 101) * 1e6}


def _peak_use(work: Callable[[], object]) -> tuple[float, object]:
    """MiB by which the driver's count of used memory rose at most, polled while `work` runs."""
    synchronize()
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    free = [torch.cuda.mem_get_info()[0]]
    done = threading.Event()

    def poll() -> None:
        while not done.wait(0.001):
            free.append(torch.cuda.mem_get_info()[0])

    watcher = threading.Thread(target=poll)
    watcher.start()
    try:
        result = work()
        free.append(torch.cuda.mem_get_info()[0])
    finally:
        done.set()
        watcher.join()
    return (free[0] - min(free)) / MIB, result


def memory() -> Figures:
    work = WORKLOADS["hybrid"]
    corpus = work.corpus()
    figures: Figures = {}
    for dtype in ("float32", "float16"):
        replace(work, frames=8000).corpus().load(device="cuda", dtype=dtype, transforms=SPEECH_TRANSFORMS)
        peak, store = _peak_use(
            lambda dtype=dtype: corpus.load(device="cuda", dtype=dtype, transforms=SPEECH_TRANSFORMS)
        )
        with store:
            row = {"store, MiB": store.nbytes / MIB, "peak while loading": peak}
            for framework in ("native", "torch"):
                torch.cuda.reset_peak_memory_stats()
                before = torch.cuda.memory_allocated()
                row[f"more for a pass, {framework}"] = _peak_use(lambda: drain(work.loader(store, framework)))[0]  # noqa: B023
            row["of which live tensors"] = (torch.cuda.max_memory_allocated() - before) / MIB
            figures[f"deltas and normalisation, {dtype}"] = row
    return figures
