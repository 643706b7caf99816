"""HTK, MATLAB, RETURNN and tables can be streamed in pieces, and read from a URL."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from streamer import Corpus, Loader
from tests.support.helpers import assert_holds, assert_identical, host, random_sequences
from tests.support.writers import CHECKSUM, USER, htk_bytes, write_matlab, write_returnn

VALUES = random_sequences([3000], 4)[0]
VALUES[1000] = np.nan
RUNS = {"u/0": VALUES[:1000], "u/1": VALUES[1001:]}


def write_csv(name):
    pytest.importorskip("pyarrow")
    np.savetxt(name, VALUES, delimiter=",")


def write_parquet(name):
    table = pytest.importorskip("pyarrow").table(dict(zip("abcd", VALUES.T, strict=True)))
    pytest.importorskip("pyarrow.parquet").write_table(table, name)


WRITERS = {
    "u.htk": lambda name: Path(name).write_bytes(htk_bytes(VALUES, USER | CHECKSUM)),
    "u.mat": lambda name: write_matlab(name, {"X": VALUES}),
    "u.chunked": lambda name: write_matlab(name, {"X": VALUES}, compression="gzip"),
    "u.hdf": lambda name: write_returnn(name, {"u": VALUES}),
    "u.csv": write_csv,
    "u.parquet": write_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_values_under_a_small_budget(here, name):
    WRITERS[name](name)
    store = Corpus.open(name, missing="split").load(device="cpu", budget=20_000)
    samples = np.concatenate(list(map(host, Loader(store))))
    assert not store.resident
    assert_identical(np.unique(samples, axis=0), np.unique(np.concatenate(list(RUNS.values())), axis=0))


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
@pytest.mark.parametrize("shape", [(4, 3000), (30, 4, 100)])
def test_a_time_axis_and_a_scale_under_a_small_budget(here, storage, shape):
    counts = np.arange(12000, dtype="i2").reshape(shape)
    with h5py.File("u.h5", "w") as file:
        file.create_dataset("x", data=counts, **storage).attrs["scale_factor"] = 0.5
    store = Corpus.open("u.h5", time_axis=len(shape) - 1).load(device="cpu", budget=20_000)
    samples = np.concatenate(list(map(host, Loader(store))))
    assert not store.resident
    assert_identical(np.unique(samples, axis=0), np.swapaxes(counts / 2, -1, -2).reshape(-1, 4).astype("f4"))


@pytest.mark.parametrize("name", WRITERS)
def test_from_a_url(here, name):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    WRITERS[name](name)
    memory.put_file(name, f"/formats/{name}")
    try:
        assert_holds(Corpus.open(f"memory://formats/{name}", missing="split"), RUNS)
    finally:
        memory.rm(f"/formats/{name}")
