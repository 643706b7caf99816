import pickle
from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DataError, Loader
from tests.support.helpers import assert_holds, labels_of

pytestmark = pytest.mark.filterwarnings("ignore:.*left out .*frames?")
RUNS = {"t/0": [3], "t/1": [4, 5]}


def save(kind, values):
    if kind == "npy":
        np.save("t.npy", values)
    elif kind == "npz":
        np.savez_compressed("t.npz", t=values)
    elif kind == "h5":
        with pytest.importorskip("h5py").File("t.h5", "w") as file:
            file.create_dataset("t", data=values, compression="gzip")
    elif kind == "parquet":
        pytest.importorskip("pyarrow.parquet").write_table(
            pytest.importorskip("pyarrow").table({"x": values}), "t.parquet"
        )
    elif kind == "ark":
        Path("t.ark").write_text("t [\n" + "\n".join(map(str, values)) + " ]\n")
    else:
        pytest.importorskip("pyarrow")
        Path("t.csv").write_text("x\n" + "\n".join(map(str, values)))
    return f"t.{kind}"


@pytest.mark.parametrize("kind", ["npy", "npz", "h5", "parquet", "ark", "csv"])
@pytest.mark.parametrize(("marker", "dtype"), [(-9999, "i2"), (-999.9, "f4"), (1e300, "f8")])
def test_every_format(here, kind, marker, dtype):
    marker = 1e20 if kind == "ark" and dtype == "f8" else marker
    path = save(kind, np.array([3, marker, 4, 5], dtype))
    assert_holds(pickle.loads(pickle.dumps(Corpus.open(path, missing_values=[marker], missing="split"))), RUNS)
    with pytest.raises(DataError, match=r"(?i)nan|missing_values"):
        Corpus.open(path, missing_values=marker).load(device="cpu")


@pytest.mark.parametrize("kind", ["npy", "parquet", "csv"])
def test_numbers_are_compared_before_they_are_rounded(here, kind):
    path = save(kind, np.array([2**31 - 2, 0, 2**31 - 1, 4], "i4"))
    assert_holds(Corpus.open(path, missing_values=[2**31 - 1], missing="split"), {"t/0": [2**31, 0], "t/1": [4]})


def test_a_marker_that_the_type_cannot_hold_matches_nothing(here):
    assert_holds(Corpus.open(save("npy", np.float16([0, 1])), missing_values=[1e-20, 1e20, "ERR"]), {"t": [0, 1]})


def test_words_and_spellings_in_a_table(here):
    pytest.importorskip("pyarrow")
    Path("t.csv").write_text("-1;ERR;a\n-1;3;a\n-1;-1,0;a\n-1;4;b\n-1;5;a\n-1;6;?\n" + "-1; ERR;a\n" * 9)
    options = {"id_column": 0, "label_column": 2, "classes": "sorted", "missing": "split"}
    corpus = Corpus.open("t.csv", missing_values=["ERR", "?", "-1"], **options)
    assert ([corpus[id][0].tolist() for id in corpus], corpus.class_names) == ([[[3]], [[4], [5]]], ["a", "b"])
    assert labels_of(corpus) == {"-1/0": [0], "-1/1": [1, 0]}


@pytest.mark.parametrize("labels", [np.uint8([0, 255, 1, 0]), np.array(["a", "?", "b", "a"]), "0\n255\n1\n0\n"])
def test_labels(here, labels):
    path = "y.txt" if isinstance(labels, str) else "y.npy"
    Path(path).write_text(labels) if isinstance(labels, str) else np.save(path, labels)
    options = {"labels": path, "missing_values": [255, "?"], "classes": "sorted" if "?" in list(labels) else None}
    corpus = Corpus.open(save("npy", [3, 9, 4, 5]), missing="split", **options)
    assert (labels_of(corpus), corpus.num_classes) == ({"t/0": [0], "t/1": [1, 0]}, 2)
    with pytest.raises(DataError, match="label 1 is one of `missing_values`"):
        Corpus.open("t.npy", **options)


def test_streaming(here):
    np.savez("long.npz", **{f"u{n}": np.where(np.arange(1000) == 9, -1, np.arange(1000) + 1000 * n) for n in range(40)})
    store = Corpus.open("long.npz", missing_values=-1, missing="split").load(device="cpu", budget="100KB")
    frames = np.concatenate([batch.ravel().copy() for batch in Loader(store, batch_size=999)])
    assert not store.resident
    assert sorted(frames) == [frame for frame in range(40_000) if frame % 1000 != 9]
