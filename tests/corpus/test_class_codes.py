import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import labels_of


def labelled(labels, classes="sorted"):
    return Corpus.from_arrays([np.zeros(len(labels))], labels=[labels], classes=classes)


@pytest.mark.parametrize(
    ("codes", "ids", "names"),
    [
        ([10, 30, 20], [0, 2, 1], ["10", "20", "30"]),
        ([1, -1, -100], [1, 0, -100], ["-1", "1"]),
        ([770.0, 769.0, 9.0], [2, 1, 0], ["9", "769", "770"]),
    ],
)
def test_sorted_numbers_the_codes_from_zero(here, codes, ids, names):
    np.save("u.npy", np.zeros(3))
    np.save("y.npy", codes)
    (here / "y.txt").write_text("\n".join(map(str, codes)))
    (here / "u.csv").write_text("x,y\n" + "".join(f"0,{code}\n" for code in codes))
    for frames, source in (
        ("u.npy", {"labels": "y.npy"}),
        ("u.npy", {"labels": "y.txt"}),
        ("u.csv", {"label_column": "y"}),
    ):
        corpus = Corpus.open(frames, classes="sorted", **source)
        assert (labels_of(corpus), corpus.class_names) == ({"u": ids}, names)


def test_a_fraction_is_no_code():
    with pytest.raises(DataError, match=r"label 0.5 at frame 1 is no class"):
        labelled([1, 0.5])


def test_codes_of_a_track_follow_its_reserved_names():
    track = {"values": [[10, 9, 10]], "classes": "sorted", "reserved": ["blank"]}
    corpus = Corpus.from_arrays([[0, 0, 0]], tracks={"t": track})
    assert (corpus.read("0", "t").tolist(), corpus.tracks["t"].class_names) == ([2, 1, 2], ["blank", "9", "10"])


def test_a_test_set_gets_the_ids_of_the_training_set():
    train = labelled([10, 30, 20]).load(device="cpu")
    assert labels_of(labelled([30, 10]).load(device="cpu", like=train).corpus) == {"0": [2, 0]}
    with pytest.raises(DataError, match="'40' at frame 1 is no class of the `like` store"):
        labelled([30, 40]).load(device="cpu", like=train)


def test_ids_that_could_be_names():
    with pytest.warns(DataWarning, match="class ids, not names, so 1 is the class '2'.*sorted"):
        assert labels_of(labelled([2, 1, 2], ["1", "2", "4"])) == {"0": [2, 1, 2]}
    assert labels_of(labelled([2, 0, 2], ["1", "2", "4"])) == {"0": [2, 0, 2]}
    assert labels_of(labelled(["2", "1"], ["1", "2", "4"])) == {"0": [1, 0]}
    with pytest.raises(DataError, match=r"label -1 .*classes='sorted'"):
        labelled([-1, 1], None)


def test_a_label_for_each_block_of_frames():
    with pytest.raises(DataError, match=r"9,000 frames but 3 labels.*`tracks`.*every: 3000"):
        Corpus.from_arrays([np.zeros(9000)], labels=[[0, 2, 1]])
    tracks = {"stage": {"values": [[0, 2, 1]], "classes": "sorted", "every": 3000}}
    assert Corpus.from_arrays([np.zeros(9000)], tracks=tracks).read("0", "stage").tolist() == [0, 2, 1]
    with pytest.raises(DataError, match=r"but 8 labels in [^.]*\. `length_tolerance`"):
        Corpus.from_arrays([np.zeros(10)], labels=[[0] * 8])


@pytest.mark.parametrize(
    ("labels", "classes", "ids"),
    [
        ([770, 769, -100], ["769", "770"], [1, 0, -100]),
        ([770.0, 769.0, -100.0], ["770", "769"], [0, 1, -100]),
        ([1, -1], ["-1", "+1"], [1, 0]),
        ([1, 0], ["769", "770"], [1, 0]),
    ],
)
def test_numbers_that_can_only_be_names(labels, classes, ids):
    assert labels_of(labelled(labels, classes)) == {"0": ids}


@pytest.mark.parametrize(("labels", "classes"), [([1, 2, 4], ["1", "2", "4"]), ([0, 770], ["769", "770"])])
def test_numbers_that_could_be_either_are_not_taken_for_names(labels, classes):
    with pytest.raises(DataError, match=f"label {labels[-1]} "):
        labelled(labels, classes)
