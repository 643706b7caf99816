from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus

pytest.importorskip("pyarrow")
pytest.importorskip("h5py")

CONFIG = """
corpus:
  frames: t.csv
  skip_rows: 1
  header: none
  delimiter: ":"
  missing_values: [1e20, ERR]
  missing: split
  tracks:
    u: {files: u.npy, missing_values: 0}
"""


def test_a_config_lays_out_a_table_and_a_track_has_its_own_missing_values(command):
    Path("t.csv").write_text("9:9\n0:1\n2:2\n3:4\n5:1e+20\nERR:6\n")
    np.save("u.npy", [7, 0, 8, 9, 9])
    Path("job.yaml").write_text(CONFIG)
    result = command("pack", "job.yaml", "-o", "p.h5")
    assert not result.returncode, result.stderr
    pack = Corpus.open("p.h5")
    assert [(pack.read(id).tolist(), pack.read(id, "u").tolist()) for id in pack] == [
        ([[0, 1]], [[7]]),
        ([[3, 4]], [[8]]),
    ]
