import h5py
import numpy as np
import pytest

from streamer import Corpus, DataError
from tests.support.helpers import assert_holds, labels_of, named_sequences
from tests.support.writers import write_returnn

FRAMES = named_sequences([2, 3])
TARGETS = {"classes": {"a": [0, 1], "b": [1, 1, 0]}, "age": {"a": [3], "b": [0]}, "chars": {"a": [1] * 5, "b": [0, 1]}}


def test_each_target_has_its_own_lengths_and_classes(here):
    write_returnn("f.hdf", FRAMES, TARGETS, sizes={"classes": 3, "age": (9, 1)}, names={"classes": ["x", "y", "z"]})
    corpus = Corpus.open("f.hdf", labels="f.hdf")
    assert_holds(corpus, FRAMES)
    assert (labels_of(corpus), corpus.class_names) == (TARGETS["classes"], ["x", "y", "z"])
    assert Corpus.open("f.hdf", labels="f.hdf", classes=5).num_classes == 5
    ages = Corpus.open("f.hdf", labels="f.hdf", label_key="age")
    assert (labels_of(ages), ages.num_classes, ages.class_names) == ({"a": [3, 3], "b": [0, 0, 0]}, 9, None)
    assert_holds(Corpus.open("f.hdf", key="targets/data/chars"), TARGETS["chars"])
    with pytest.raises(DataError, match="'a': it has 2 frames but 5 labels"):
        Corpus.open("f.hdf", labels="f.hdf", label_key="chars")
    with pytest.raises(DataError, match="Did you mean 'chars'"):
        Corpus.open("f.hdf", labels="f.hdf", label_key="char")


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([[2, 0], [3, 0]], None),
        ([2, 3], None),
        ([2, 2], "it has 5 rows"),
        ([6, -1], "whole numbers"),
        ([[2, 2, 2], [3, 3, 3]], "3 columns"),
    ],
)
def test_lengths_without_targets(here, lengths, message):
    with h5py.File(write_returnn("f.hdf", FRAMES), "r+") as file:
        del file["seqLengths"], file["seqTags"]
        file["seqLengths"], file["seqTags"] = lengths, np.array([b"a\0junk", b"b"])
    if message is None:
        assert_holds(Corpus.open("f.hdf"), FRAMES)
    else:
        with pytest.raises(DataError, match=f"f.hdf.*{message}"):
            Corpus.open("f.hdf")


def write_alignment(path, size, names=(), targets=None):
    """As SimpleHDFWriter(dim=size, ndim=1, labels=names) does."""
    with h5py.File(write_returnn(path, TARGETS["classes"], targets), "r+") as file:
        file.attrs["inputPattSize"] = size
        file["labels"] = np.array(names, h5py.string_dtype() if names else "S5")
    return path


@pytest.mark.parametrize("key", [None, "inputs"])
@pytest.mark.parametrize(("size", "names", "count"), [(4, ["w", "x", "y", "é"], 4), (10, (), 10), (1, (), 2)])
def test_an_alignment_in_inputs_has_the_classes_that_it_declares(here, key, size, names, count):
    corpus = Corpus.open(write_returnn("f.hdf", FRAMES), labels=write_alignment("l.hdf", size, names), label_key=key)
    assert (labels_of(corpus), corpus.num_classes, corpus.class_names) == (TARGETS["classes"], count, names or None)


def test_an_alignment_beside_targets_and_as_a_track(here):
    write_returnn("f.hdf", FRAMES)
    write_alignment("l.hdf", 10, targets={"age": TARGETS["age"]})
    assert labels_of(Corpus.open("f.hdf", labels="l.hdf")) == {"a": [3, 3], "b": [0, 0, 0]}
    assert Corpus.open("f.hdf", labels="l.hdf", label_key="inputs").num_classes == 10
    tracks = {"state": {"files": write_alignment("s.hdf", 7), "classes": "auto"}}
    assert Corpus.open("f.hdf", tracks=tracks).tracks["state"].num_classes == 7


def test_features_in_inputs_are_not_taken_for_labels(here):
    with pytest.raises(DataError, match="has no 'classes'"):
        Corpus.open(write_returnn("f.hdf", FRAMES), labels="f.hdf")
