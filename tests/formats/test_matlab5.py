import pickle
import struct
import sys

import numpy as np
import pytest

from streamer import Corpus, DataError
from tests.support.helpers import assert_holds, labels_of, named_sequences, random_sequences

scipy = pytest.importorskip("scipy")
A, B = named_sequences([2, 3]).values()


def saved(path, variables, **options):
    scipy.io.savemat(path, variables, **options)
    return path


def cell(*values):
    cells = np.empty(len(values), object)
    for number, value in enumerate(values):
        cells[number] = value
    return cells


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("shape", [(4, 4), (700, 6), (5, 1), (1, 5)])
def test_rows_as_matlab_shows_them_are_frames(here, compressed, shape):
    values = random_sequences([shape[0]], shape[1])[0]
    corpus = Corpus.open(saved("u.mat", {"signal": values, "fs": 100.0, "note": "text"}, do_compression=compressed))
    assert_holds(pickle.loads(pickle.dumps(corpus)), {"u": values})


@pytest.mark.parametrize("labels", [np.array([[0.0, 1, 1]]), np.uint8([[0], [1], [1]]), cell("né", "sil", "sil")])
def test_labels_in_a_row_a_column_or_a_cell(here, labels):
    for id in "uv":
        saved(f"{id}.mat", {"X": B, "y": labels})
    assert labels_of(Corpus.open(here, labels=here, classes=["né", "sil"])) == {"u": [0, 1, 1], "v": [0, 1, 1]}


@pytest.mark.parametrize(
    ("variables", "prefix"),
    [
        ({"X": cell(A, B), "Y": cell(np.ones(2), np.zeros(3))}, ""),
        ({"X": cell(A, B), "Y": cell(cell("y", "y"), cell("n", "n", "n"))}, ""),
        ({"X": cell(A, B), "Y": cell("y", "n")}, ""),
        ({"X": np.concatenate([A, B]), "Y": np.array([1.0, 1, 0, 0, 0]), "lengths": np.array([2.0, 3])}, ""),
        ({"trials": np.array([(A, "y"), (B, "n")], [("data", object), ("label", object)])}, "trials/"),
        ({"u0": {"data": A, "label": 1.0}, "u1": {"data": B, "label": 0.0}}, "u"),
    ],
)
def test_several_sequences_in_a_file(here, variables, prefix):
    corpus = Corpus.open(saved("all.mat", variables), labels="all.mat", classes=["n", "y"])
    assert_holds(corpus, {f"{prefix}0": A, f"{prefix}1": B})
    assert list(labels_of(corpus).values()) == [[1, 1], [0, 0, 0]]


def test_channels_by_time_and_trials(here):
    trials = np.arange(24.0).reshape(2, 3, 4)
    saved("u.mat", {"one": B.T, "trials": trials, "y": np.array([1.0, 0])})
    assert_holds(Corpus.open("u.mat", key="one", time_axis=1), {"u": B})
    corpus = Corpus.open("u.mat", key="trials", time_axis=2, labels="u.mat", classes=2)
    assert_holds(corpus, {"0": trials[0].T, "1": trials[1].T})
    assert labels_of(corpus) == {"0": [1] * 4, "1": [0] * 4}


def test_doubles_that_are_stored_as_integers_stay_dense_targets(here):
    data = (here / saved("u.mat", {"X": B, "y": np.uint8([[0], [1], [1]])})).read_bytes()
    as_uint8, as_double = (struct.pack("<III", 6, 8, kind) for kind in (9, 6))
    (here / "u.mat").write_bytes(data.replace(as_uint8, as_double))
    assert Corpus.open("u.mat", labels="u.mat").num_classes is None


@pytest.mark.parametrize(
    ("value", "message"),
    [("text", "found text"), (A * 1j, "complex"), (scipy.sparse.eye(3), "sparse"), (cell(cell(A)), "cell within")],
)
def test_what_is_no_matrix_is_refused_by_name(here, value, message):
    with pytest.raises(DataError, match=f"u.mat.*{message}"):
        Corpus.open(saved("u.mat", {"v": value, "w": B}), key="v")
    assert_holds(Corpus.open("u.mat", key="w"), {"u": B})


def test_a_cut_file_and_a_missing_library(here, monkeypatch):
    (here / "cut.mat").write_bytes((here / saved("u.mat", {"v": A})).read_bytes()[:-9])
    with pytest.raises(DataError, match=r"cut\.mat is a truncated"):
        Corpus.open("cut.mat")
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(DataError, match=r"pip install.*\[matlab\]"):
        Corpus.open("u.mat")
