import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of, named_sequences
from tests.support.kaldi import write_ark


def labelled(*labels, lengths=None, **options):
    frames = [np.arange(length) for length in lengths or map(len, labels)]
    return Corpus.from_arrays(frames, labels=labels, ids=list("abcd"[: len(labels)]), **options)


def test_what_a_corpus_tells():
    corpus = Corpus.from_arrays([np.ones((2, 3)), np.ones((3, 3))], labels=[[0, 1], [5, -100, 1]], speakers=[7, "x"])
    assert (len(corpus), corpus.ids, corpus.lengths.tolist(), corpus.speakers) == (2, ["0", "1"], [2, 3], ["7", "x"])
    assert (corpus.num_frames, corpus.dim, corpus.num_classes, corpus.class_names) == (5, 3, 6, None)
    assert (corpus.class_counts.tolist(), corpus.skipped, "1" in corpus) == ([1, 2, 0, 0, 0, 1], {}, True)
    for array in corpus["1"]:
        array[:] = 0
    assert (corpus["1"][0].sum(), corpus["1"][1].tolist()) == (9, [5, -100, 1])
    with pytest.raises(KeyError, match="no sequence '2'"):
        corpus["2"]


def test_ways_to_give_arrays():
    assert_holds(Corpus.from_arrays(named_sequences()), named_sequences())
    assert_holds(Corpus.from_arrays([[1, 2, 3], (True,)]), {"0": [1, 2, 3], "1": [1]})
    trials = np.arange(24.0).reshape(2, 4, 3)[:, ::-1]
    corpus = Corpus.from_arrays(trials, labels=np.array([1, 0]), ids=np.array([b"p", b"q"]))
    assert_holds(corpus, {"p": trials[0], "q": trials[1]})
    assert labels_of(corpus) == {"p": [1] * 4, "q": [0] * 4}


@pytest.mark.parametrize(
    ("frames", "options", "error", "message"),
    [
        (np.ones((5, 2)), {}, ConfigError, r"pass \[frames\]"),
        ("feats.ark", {}, ConfigError, "use Corpus.open"),
        ([[1]], {"classes": 3}, ConfigError, "no `labels`"),
        ([], {}, DataError, "no usable sequence"),
        ([[], []], {}, DataError, "no usable sequence.*2 empty"),
        ([1.0, 2.0], {}, DataError, "single value"),
        ([[[1, 2], [3]]], {}, DataError, "ragged"),
        ([[1j]], {}, DataError, "complex"),
        ([np.ma.masked_equal([1, 2], 2)], {}, DataError, "masked"),
        ([np.ones((2, 4)), np.ones((2, 3)), np.ones((2, 3))], {}, DataError, "'0': expected width 3 like '1', found 4"),
        ([[1], [2]], {"ids": [1, "1"]}, DataError, "duplicate id '1'"),
        ([[1], [2]], {"labels": [[0]]}, DataError, "labels: .* 2 sequences, found 1"),
    ],
)
def test_faulty_arrays(frames, options, error, message):
    with pytest.raises(error, match=message):
        Corpus.from_arrays(frames, **options)


def test_lengths_that_cancel_out_are_still_a_fault():
    with pytest.raises(DataError, match=r"'a': it has 5 frames but 4 labels.*length_tolerance.*label_trim"):
        labelled([0] * 4, [0] * 5, lengths=[5, 4])


def test_tolerance_cuts_the_longer_at_its_end_after_the_trim():
    corpus = labelled([9, 0, 1, 2, 9], [9, 0, 1, 2, 3, 9], lengths=[4, 3], length_tolerance=1, label_trim=(1, 1))
    assert (labels_of(corpus), corpus.num_classes) == ({"a": [0, 1, 2], "b": [0, 1, 2]}, 3)
    assert_holds(corpus, {"a": [0, 1, 2], "b": [0, 1, 2]})


def test_a_lone_label_among_per_frame_labels_is_a_fault():
    with pytest.raises(DataError, match="'b': it has 3 frames but 1 label "):
        labelled([0, 1, 0], [1], lengths=[3, 3])


def test_sequences_without_labels_are_left_out_with_one_warning(here):
    write_ark(here / "feats.ark", named_sequences([1, 2, 3, 4]))
    with pytest.warns(DataWarning, match="2 without labels") as caught:
        corpus = Corpus.open("feats.ark", labels={"c": [2, 2, 2], "a": [1], "d": [], "other": [50]})
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert (corpus.ids, list(corpus.skipped), corpus.num_classes) == (["a", "c"], ["b", "d"], 3)
    with pytest.raises(DataError, match=r"no id in common.*'a', 'b'.*'a.wav'"):
        Corpus.open("feats.ark", labels={"a.wav": [1]}, on_error="skip")


def test_skipping_sums_up_every_fault():
    with pytest.warns(DataWarning, match="left out 3 sequences") as caught:
        corpus = labelled([0, 1], [0], [0, 7], [], lengths=[2, 5, 2, 0], classes=2, on_error="skip")
    assert (len(caught), corpus.ids, sorted(corpus.skipped)) == (1, ["a"], ["b", "c", "d"])
    assert "label 7 at frame 1" in corpus.skipped["c"]


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ([0, 3, -1], 3, "label 3 at frame 1 is out of range"),
        ([0, 1, -1], None, "label -1 at frame 2"),
        ([0, 2**32], None, "label 4294967296 at frame 1"),
        (np.array([0, 2**64 - 100], np.uint64), None, "at frame 1"),
        ([0, 1.5], 3, "label 1.5 at frame 1"),
        ([0, np.nan], 3, "label nan at frame 1"),
        ([0, np.inf], None, "expected finite labels, found inf at frame 1"),
        ([[0, 1], [1, 0]], 2, "one class a frame"),
        (["sil", "aaa"], ["sil", "aa"], "unknown class name 'aaa' at frame 1.*Did you mean 'aa'"),
    ],
)
def test_faulty_labels_name_sequence_frame_and_value(labels, classes, message):
    with pytest.raises(DataError, match=f"sequence 'a': .*{message}"):
        labelled(labels, classes=classes)


def test_kinds_of_labels():
    assert labelled([0.0, 1.0]).num_classes is None
    assert labelled([0.0, 1.0])["a"][1].shape == (2, 1)
    assert labels_of(labelled([0.0, 2.0], classes=4)) == {"a": [0, 2]}
    assert labels_of(labelled([True, False], np.array([[40_000], [1]]))) == {"a": [1, 0], "b": [40_000, 1]}
    assert labels_of(labelled("no", "yes", lengths=[1, 2], classes=["yes", "no"])) == {"a": [1], "b": [0, 0]}
    assert labelled(["b", "a"], ["c", "a"], classes="sorted").class_names == ["a", "b", "c"]
    with pytest.raises(DataError, match=r"names \('a', 'b'\), so `classes` must list them"):
        labelled(["b", "a"])
    with pytest.raises(ConfigError, match="duplicate class name 'a'"):
        labelled(["a"], classes=["a", "a"])


@pytest.mark.parametrize("text", ["a\nb\n", "a\nb", "\ufeffa\r\n\r\nb\r\n", "b 1\na 0\n"])
def test_class_lists(here, text):
    (here / "classes").write_bytes(text.encode())
    corpus = labelled(["b", "a"], classes=here / "classes")
    assert (corpus.num_classes, corpus.class_names, labels_of(corpus)) == (2, ["a", "b"], {"a": [1, 0]})


@pytest.mark.parametrize(
    ("text", "classes", "expected"),
    [
        ("1 0", ["x", "y"], [1, 0]),
        ("20 10", ["10", "20"], [1, 0]),
        ("01 1", ["1", "01"], [1, 0]),
        ("007 +2", None, [7, 2]),
        ("1.0 0.0", 2, [1, 0]),
        ("0.5 1", None, [[0.5], [1]]),
    ],
)
def test_text_labels_are_names_if_the_classes_say_so(here, text, classes, expected):
    np.save("u.npy", [1, 2])
    (here / "labels").write_text(f"u {text}\n")
    assert labels_of(Corpus.open("u.npy", labels="labels", classes=classes)) == {"u": expected}


@pytest.mark.parametrize("names", [["1_1", "1_2"], ["h", "|"], ["0:1", "0:2"]])
def test_names_that_look_like_something_else(here, names):
    np.save("u.npy", [1, 2])
    (here / "labels").write_text(f"u {' '.join(names)}\n")
    assert Corpus.open("u.npy", labels="labels", classes="sorted").class_names == names


@pytest.mark.parametrize(
    ("line", "classes", "message"),
    [
        ("c 1 1.5", None, "label 1.5 at frame 1"),
        ("c 1 x", None, "found 'x' at frame 1"),
        ("c 1 x", 3, "found 'x' at frame 1"),
        ("c 1 0", ["1", "2", "3"], "unknown class name '0' at frame 1"),
    ],
)
def test_one_typo_does_not_change_what_the_rest_mean(here, line, classes, message):
    write_ark(here / "feats.ark", named_sequences([2, 2, 2]))
    (here / "labels").write_text(f"a 1 2\nb 2 2\n{line}\n")
    with pytest.warns(DataWarning, match=message):
        corpus = Corpus.open("feats.ark", labels="labels", classes=classes, on_error="skip")
    assert (corpus.ids, corpus.num_classes) == (["a", "b"], 3)


def test_one_bad_entry_among_one_class_a_sequence():
    with pytest.warns(DataWarning, match="3 frames but 2 labels"):
        assert labels_of(labelled(0, 1, [1, 2], lengths=[3, 3, 3], on_error="skip")) == {"a": [0] * 3, "b": [1] * 3}
    with pytest.raises(DataError, match="3 frames but 1 label"):
        labelled([[0.5, 0.5, 0.5]], lengths=[3])


def test_nan_is_no_name():
    with pytest.raises(DataError, match="NaN"):
        labelled(np.array(["a", np.nan], object), classes="sorted")
    with pytest.raises(DataError, match="'b': it has no speaker"):
        labelled([0], [0], speakers=["s", np.nan])


@pytest.mark.parametrize("classes", [[{"a": "b"}], [["a", "b"]], b"ab"])
def test_classes_that_are_no_names(classes):
    with pytest.raises(ConfigError, match="classes: expected a"):
        labelled([0], classes=classes)
