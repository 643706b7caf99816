import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of
from tests.support.kaldi import write_ark

VALUES = np.float32([1, 2, 3, np.nan, 5, 6, 7])
RUNS = {"0/0": [1, 2, 3], "0/1": [5, 6, 7]}


@pytest.mark.parametrize("values", [VALUES, np.ma.masked_equal([1, 2, 3, 0, 5, 6, 7], 0), [1, 2, 3, None, 5, 6, 7]])
def test_arrays(values):
    with pytest.raises(DataError, match=r"NaN at frame 3, column 0|missing='split'"):
        Corpus.from_arrays([values]).load(device="cpu")
    assert_holds(Corpus.from_arrays([values], missing="split"), RUNS)


@pytest.mark.parametrize("name", ["0.npy", "0.npz", "0.ark"])
def test_files(here, monkeypatch, name):
    monkeypatch.setattr("streamer.formats.sequential.PIECE_VALUES", 2)
    np.save("0.npy", VALUES)
    np.savez("0.npz", VALUES)
    write_ark(here / "0.ark", {"0": VALUES})
    with pytest.raises(DataError, match="NaN at frame 3"):
        Corpus.open(name).load(device="cpu")
    assert_holds(Corpus.open(name, missing="split"), RUNS)


def test_runs_keep_their_labels_and_speakers():
    labels = [["<s>", *"abcXdef"], ["<s>", "a", np.nan, "b"], ["<s>", "a"], ["<s>", "a", "b"]]
    frames = [VALUES, [8, 9, 10], [np.nan], [np.nan, 11]]
    with pytest.warns(DataWarning, match=r"1 empty \('2'\)"):
        corpus = Corpus.from_arrays(
            frames, labels=labels, speakers=list("pqrs"), classes="sorted", label_trim=(1, 0), missing="split"
        )
    assert_holds(corpus, RUNS | {"1/0": [8], "1/1": [10], "3": [11]})
    assert labels_of(corpus) == {"0/0": [0, 1, 2], "0/1": [3, 4, 5], "1/0": [0], "1/1": [1], "3": [1]}
    assert corpus.speakers == list("ppqqs")


def test_one_class_a_sequence_and_dense_labels():
    assert labels_of(Corpus.from_arrays([VALUES], labels=[4], missing="split")) == {id: [4] * 3 for id in RUNS}
    corpus = Corpus.from_arrays([np.arange(1, 8)], labels=[VALUES], missing="split")
    assert_holds(corpus, RUNS)
    assert labels_of(corpus)["0/1"] == [[5], [6], [7]]


def test_infinity_is_not_missing_and_ids_stay_distinct():
    with pytest.raises(DataError, match="infinity"):
        Corpus.from_arrays([[1, np.inf]], missing="split").load(device="cpu")
    with pytest.raises(DataError, match="duplicate id 'a/0'"):
        Corpus.from_arrays({"a": VALUES, "a/0": [1]}, missing="split")


def test_nothing_to_split():
    with pytest.raises(DataError, match="no usable sequence"):
        Corpus.from_arrays([["a"]], missing="split", on_error="skip")


@pytest.mark.filterwarnings("error")
def test_the_frames_left_out_are_counted(here):
    (here / "t.csv").write_text("x,y\n" + "1,2\n" * 4 + "1,\n" * 40)
    with pytest.warns(DataWarning, match="left out 40 of 44 frames"):
        assert Corpus.open("t.csv", missing="split").num_frames == 4
    with pytest.warns(DataWarning, match="left out 2 of 9 frames"):
        Corpus.from_arrays([VALUES, [1, 2]], tracks={"t": [VALUES, [1, np.nan]]}, missing="split")
    assert Corpus.from_arrays([[1, 2]], missing="split").num_frames == 2
