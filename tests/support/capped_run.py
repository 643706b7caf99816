"""Opens each corpus of a JSON list with little memory to spare, and prints how each ended and the CPU time it took."""

import json
import resource
import sys
import time
from pathlib import Path

import h5py  # noqa: F401
import pyarrow.parquet  # noqa: F401

from streamer import Corpus, StreamerError
from streamer.config import read_job

SPARE_BYTES = 400 << 20

size = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (size + SPARE_BYTES,) * 2)
outcomes = {}
for name, options in json.loads(sys.argv[1]).items():
    start = time.process_time()
    try:
        outcome = repr(read_job(options["config"]) if "config" in options else Corpus.open(**options))
    except StreamerError as error:
        outcome = str(error)
    outcomes[name] = outcome, time.process_time() - start
print(json.dumps(outcomes))
