import h5py
import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of, named_sequences, random_sequences
from tests.support.writers import write_matlab

A, B = named_sequences([2, 3]).values()


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
@pytest.mark.parametrize("shape", [(4, 4), (700, 6), (5, 1), (1, 5)])
def test_rows_as_matlab_shows_them_are_frames(here, small_blocks, storage, shape):
    values = random_sequences([shape[0]], shape[1])[0]
    write_matlab("u.mat", {"signal": values, "fs": 100.0, "note": "text"}, **storage)
    assert_holds(Corpus.open("u.mat"), {"u": values})


@pytest.mark.parametrize("labels", [np.array([[0.0, 1, 1]]), np.uint8([[0], [1], [1]]), ["né", "sil", "sil"]])
def test_labels_in_a_row_a_column_or_a_cell(here, labels):
    for id in "uv":
        write_matlab(f"{id}.mat", {"X": B, "y": labels})
    assert labels_of(Corpus.open(here, labels=here, classes=["né", "sil"])) == {"u": [0, 1, 1], "v": [0, 1, 1]}


@pytest.mark.parametrize(
    ("variables", "prefix"),
    [
        ({"X": [A, B], "Y": [np.array([1.0, 1]), np.array([0.0, 0, 0])]}, ""),
        ({"X": [A, B], "Y": [["y", "y"], ["n", "n", "n"]]}, ""),
        ({"X": [A, B], "Y": ["y", "n"]}, ""),
        ({"X": [A, B], "Y": np.array([1.0, 0])}, ""),
        ({"X": np.concatenate([A, B]), "Y": np.array([1.0, 1, 0, 0, 0]), "lengths": np.array([2.0, 3])}, ""),
        ({"trials": ({"data": A, "label": "y"}, {"data": B, "label": "n"})}, "trials/"),
        ({"u0": {"data": A, "label": 1.0}, "u1": {"data": B, "label": 0.0}}, "u"),
    ],
)
def test_several_sequences_in_a_file(here, variables, prefix):
    corpus = Corpus.open(write_matlab("all.mat", variables), labels="all.mat", classes=["n", "y"])
    assert_holds(corpus, {f"{prefix}0": A, f"{prefix}1": B})
    assert list(labels_of(corpus).values()) == [[1, 1], [0, 0, 0]]


def test_cells_of_several_files_get_ids_of_their_own(here):
    with pytest.warns(DataWarning, match="1 empty"):
        corpus = Corpus.open([write_matlab("p.mat", {"X": [A, B]}), write_matlab("q.mat", {"X": [B, np.zeros(0)]})])
    assert_holds(corpus, {"p/0": A, "p/1": B, "q/0": B})


@pytest.mark.parametrize(
    ("value", "attributes", "message"),
    [
        ("text", {}, "found text"),
        (np.ones((2, 3, 4)), {}, r"shape \(2, 3, 4\)"),
        (np.zeros((2, 2), [("real", "f8"), ("imag", "f8")]), {"MATLAB_class": "double"}, "complex"),
        (np.uint32([[3707764736, 2, 1, 1, 1, 1]]), {"MATLAB_class": "table"}, "a MATLAB 'table'"),
        ({"data": A}, {"MATLAB_class": "double", "MATLAB_sparse": 3}, "sparse"),
        ([[A]], {}, "a cell within a cell"),
    ],
)
def test_what_is_no_matrix_is_refused_by_name(here, value, attributes, message):
    with h5py.File(write_matlab("u.mat", {"v": value}), "r+") as file:
        file["v"].attrs.update(attributes)
    with pytest.raises(DataError, match=f"u.mat.*{message}"):
        Corpus.open("u.mat", key="v")


def test_a_row_of_labels_has_one_for_each_trial(here):
    write_matlab("u.mat", {"X": np.ones((2, 3, 4)), "y": np.array([[1.0, 0]])})
    assert labels_of(Corpus.open("u.mat", time_axis=2, labels="u.mat", classes=2)) == {"0": [1] * 4, "1": [0] * 4}
