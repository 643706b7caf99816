from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DataWarning
from streamer.cli.pack import pack_job
from streamer.config.job import read_job

GLOBAL = [{"normalize": "global"}]


def table(name, header, *rows, **options):
    Path(name).write_text("\n".join([header, *rows]) + "\n")
    return Corpus.open(name, **options)


def packed(name):
    Path("job.yaml").write_text(f"corpus: {{frames: {name}}}\nstore: {{device: cpu}}")
    pack_job(read_job("job.yaml"), Path("job.yaml"), Path(name).with_suffix(".h5"), force=False)
    return Corpus.open(Path(name).with_suffix(".h5"))


@pytest.mark.parametrize("budget", [None, 40_000])
@pytest.mark.parametrize("is_packed", [False, True])
def test_float16_names_the_column_that_it_loses(here, device, budget, is_packed):
    corpus = table("t.csv", "zero,meg,late", *["0,4e-9,1e-9", "0,-7e-9,0"] * 5000, "0,0,1")
    corpus, options = packed("t.csv") if is_packed else corpus, {"device": device, "budget": budget}
    with pytest.warns(DataWarning, match="float16 turns column 'meg' to zeros.*Normalize.*bfloat16"):
        assert corpus.load(dtype="float16", **options).resident == (budget is None)
    corpus.load(dtype="bfloat16", **options)
    corpus.load(dtype="float16", transforms=GLOBAL, **options)


def test_float16_loses_a_column_of_a_track():
    corpus = Corpus.from_arrays([[1, 2]], tracks={"meg": [np.array([[1, 4e-9], [1, -7e-9]])]})
    with pytest.warns(DataWarning, match="column 1 of the track 'meg' to zeros"):
        corpus.load(device="cpu", dtype="float16")
