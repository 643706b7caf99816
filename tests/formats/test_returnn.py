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
