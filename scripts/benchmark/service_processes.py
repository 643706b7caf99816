"""The servers and trainers of the `service` part, each a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import streamer
from streamer.config import StoreOptions
from streamer.device import select_device
from streamer.kernels import kernels_for
from streamer.service.served_store import load_served_store
from streamer.service.server import Server


class Process(subprocess.Popen):
    """Runs `serve` or `train`, which each print a line of JSON when ready."""

    def __init__(self, role: str, *arguments: Any) -> None:
        path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
        command = [sys.executable, "-m", "benchmark.service_processes", role, json.dumps(arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__(command, env=os.environ | {"PYTHONPATH": path}, text=True, bufsize=1, **pipes)

    def answer(self) -> Any:
        return json.loads(self.stdout.readline())

    def tell(self, *request: str) -> None:
        print(json.dumps(request), file=self.stdin)

    def __exit__(self, *details: object) -> None:
        self.kill()
        super().__exit__(*details)


def _say(value: object) -> None:
    print(json.dumps(value), flush=True)


def checksum(store: streamer.Store) -> list[int]:
    """Of every frame, and of a batch."""
    x, y = streamer.Loader(store, window=3, targets="index").batch(0)
    return [
        int(array.sum(dtype=np.int64))
        for array in (store.data.rows.arrays()["frames"].view(np.int32), x.view(np.int32), y)
    ]


def serve(name: str, device: str, workload: dict[str, Any]) -> None:
    from benchmark.workloads import Workload

    options = StoreOptions(device=device)
    Server(name).run(
        lambda: load_served_store(Workload(**workload).corpus(), options), lambda summary: _say(summary.bytes)
    )


def train(device: str) -> None:
    # Imports and CUDA's start-up, which any trainer pays for.
    import streamer.service.attaching

    chosen, stores = select_device(device), []
    kernels_for(chosen)
    chosen.synchronize()
    _say(None)
    for line in sys.stdin:
        request, *names = json.loads(line)
        if request == "attach":
            started = time.perf_counter()
            stores.append(streamer.attach(*names))
            _say(time.perf_counter() - started)
        elif request == "check":
            _say(checksum(stores[-1]))
        else:
            _say(stores.pop().close())


if __name__ == "__main__":
    {"serve": serve, "train": train}[sys.argv[1]](*json.loads(sys.argv[2]))
