"""A file of labels for each sequence."""

from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import labels_of


def corpus_of(texts, lengths=(3, 4), suffix=".txt", **options):
    for folder in "xy":
        Path(folder).mkdir()
    for id, length in zip(texts, lengths, strict=False):
        np.save(f"x/{id}.npy", np.arange(length))
    for id, text in texts.items():
        Path(f"y/{id}{suffix}").write_text(text)
    Path("y/README.txt").write_text("About these files.\n\nThey have labels.\n")
    return Corpus.open("x", labels="y", **options)


@pytest.mark.parametrize("suffix", [".txt", ".lab", ".labels", ".csv", ""])
@pytest.mark.parametrize("separator", ["\n", "\r\n\r\n", " ", "\t", ",", ", "])
def test_names_with_start_and_end_markers(here, suffix, separator):
    words = {"a": "<s> a b a </s>", "b": "<s> b b c b </s>", "unused": "<s> z z </s>"}
    texts = {id: text.replace(" ", separator) + "\n" for id, text in words.items()}
    corpus = corpus_of(texts, suffix=suffix, classes="sorted", label_trim=(1, 1))
    assert (labels_of(corpus), corpus.class_names) == ({"a": [0, 1, 0], "b": [1, 1, 2, 1]}, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({"0": "0 1 1", "1": "1 0 0 2"}, {"0": [0, 1, 1], "1": [1, 0, 0, 2]}),
        ({"a": "a 0 1 1", "b": "b 1 0 0 2"}, {"a": [0, 1, 1], "b": [1, 0, 0, 2]}),
        ({"a": "label\n0\n1\n1", "b": "# by hand\n1\n0\n0\n2"}, {"a": [0, 1, 1], "b": [1, 0, 0, 2]}),
        ({"a": "7\n", "b": "2\n"}, {"a": [7] * 3, "b": [2] * 4}),
        ({"a": "0 1 5\n1 3 6", "b": "0 400000 2"}, {"a": [5, 6, 6], "b": [2] * 4}),
        ({"a": "0.5 1\n2 3\n4 5\n"}, {"a": [[0.5, 1], [2, 3], [4, 5]]}),
        ({"a": " [\n0.5 1\n2 3\n4 5 ]\n"}, {"a": [[0.5, 1], [2, 3], [4, 5]]}),
    ],
    ids=["numbered files", "Kaldi lines", "headers", "one class", "segments", "dense", "Kaldi matrix"],
)
def test_what_else_they_may_hold(here, texts, expected):
    assert labels_of(corpus_of(texts)) == expected


def test_names_may_have_spaces_and_be_ids(here):
    corpus = corpus_of({"yes": "yes yes no", "no": "deep sleep\nno\nno\nyes"}, classes="sorted")
    assert (labels_of(corpus), corpus.class_names[0]) == ({"no": [0, 1, 1, 2], "yes": [2, 2, 1]}, "deep sleep")


def test_a_class_that_has_the_name_of_a_header(here):
    texts = {"a": "target\nother\nother", "b": "target\nother\ntarget\nother\nother"}
    assert labels_of(corpus_of(texts, classes="sorted", length_tolerance=1)) == {"a": [1, 0, 0], "b": [1, 0, 1, 0]}


def test_a_hash_as_a_marker_and_labels_with_scores(here):
    corpus = corpus_of({"a": "# x #", "b": "x -1.5\nx -2\n#\nx -1"}, suffix=".lab", classes="sorted")
    assert labels_of(corpus) == {"a": [0, 1, 0], "b": [1, 1, 0, 1]}


def test_an_empty_file_means_no_labels(here):
    with pytest.warns(DataWarning, match="1 without labels"):
        assert corpus_of({"a": "0 1 1", "b": ""}).ids == ["a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("0 1\n1\n1 0\n0 0", "line 2 has 1 labels, but the first has 2"), ("0\n1\n", "4 frames but 2 labels")],
)
def test_faults(here, text, message):
    with pytest.raises(DataError, match=f"'b': .*{message}"):
        corpus_of({"a": "0\n1\n1", "b": text})


@pytest.mark.parametrize("text", ["0\n1\n1\n", "0 1 1", "0 100000 0\n100000 300000 1"])
def test_two_named_files_pair_up(here, text):
    np.save("X.npy", np.arange(3))
    (here / "y.txt").write_text(text)
    assert labels_of(Corpus.open("X.npy", labels="y.txt")) == {"X": [0, 1, 1]}


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        ("0.0\t0.01\tslow run\n0.01\t0.03\tslow walk\n", ".txt"),
        ("['slow run', 'slow walk', 'slow walk']", ".txt"),
        ('[\n  "slow run",\n  "slow walk",\n  "slow walk"\n]\n', ".txt"),
        ("gait\nslow run\nslow walk\nslow walk\n", ".csv"),
        ('"x"\n"slow run"\n"slow walk"\n"slow walk"\n', ".csv"),
    ],
    ids=["Audacity", "Python", "JSON", "pandas", "R"],
)
def test_names_as_other_programs_write_them(here, text, suffix):
    corpus = corpus_of({"a": text}, suffix=suffix, classes="sorted", length_tolerance=1)
    assert (labels_of(corpus), corpus.class_names) == ({"a": [0, 1, 1]}, ["slow run", "slow walk"])


def test_lists_of_numbers(here):
    assert labels_of(corpus_of({"a": "[0, 1, 1]", "b": "[1 0\n 0 2]"})) == {"a": [0, 1, 1], "b": [1, 0, 0, 2]}


def test_a_start_marker_is_no_header(here):
    corpus = corpus_of({"a": "SOS\nx\ny\ny"}, suffix=".csv", classes="sorted", label_trim=(1, 0))
    assert labels_of(corpus) == {"a": [0, 1, 1]}


@pytest.mark.parametrize(("classes", "expected"), [(None, [7, 4, 4]), (9, [7, 4, 4]), (["x", "y"], [0, 1, 1])])
def test_a_fourth_column_has_the_ids_unless_there_is_a_state_list(here, classes, expected):
    assert labels_of(corpus_of({"a": "0 1 'x' 7\n1 3 y 4"}, suffix=".lab", classes=classes)) == {"a": expected}


def test_whole_scores_are_no_ids(here):
    with pytest.raises(DataError, match="the labels hold names"):
        corpus_of({"a": "0 1 x 0\n1 3 y 0"}, suffix=".lab")


@pytest.mark.parametrize(
    ("texts", "suffix"),
    [
        ({"a": "0\n0\n1\n1", "b": "0\n0\n0\n0\n2"}, ".csv"),
        ({"a": "0\n2\n1\n1", "b": "0\n1\n0\n2"}, ".txt"),
        ({"a": "0\n0.5\n1.0\n1.5"}, ".csv"),
        ({"a": "gait\nrun\nrun\nsit\nsit", "b": "gait\nrun\nrun\nsit\nsit"}, ".csv"),
    ],
    ids=["ids", "a text file", "floats", "a name"],
)
def test_a_header_that_the_tolerance_would_hide(here, texts, suffix):
    classes = "sorted" if "gait" in texts["a"] else None
    with pytest.warns(DataWarning, match=r"first line, '\w+', for a label.*label_trim=\(1, 0\)"):
        corpus_of(texts, suffix=suffix, length_tolerance=2, classes=classes)


def test_a_header_of_pandas_is_trimmed_as_advised(here):
    corpus = corpus_of({"a": "0\n0\n1\n1\n1"}, suffix=".csv", length_tolerance=1, label_trim=(1, 0))
    assert labels_of(corpus) == {"a": [0, 1, 1]}


def test_a_zero_above_names_is_a_header(here):
    corpus = corpus_of({"a": "0\nrun\nsit\nsit"}, suffix=".csv", classes="sorted", length_tolerance=1)
    assert (labels_of(corpus), corpus.class_names) == ({"a": [0, 1, 1]}, ["run", "sit"])


@pytest.mark.parametrize(
    ("texts", "suffix"),
    [
        ({"a": "0\n1\n1\n1", "b": "2\n0\n0\n1"}, ".csv"),
        ({"a": "0\n1\n1", "b": "0\n0\n0\n1"}, ".csv"),
        ({"a": "0\n0\n1\n1", "b": "0\n0\n0\n1"}, ".txt"),
    ],
    ids=["not in every file", "no line too many", "silence"],
)
def test_a_first_label_of_zero(here, texts, suffix):
    assert labels_of(corpus_of(texts, suffix=suffix, length_tolerance=1))["a"] == list(map(int, texts["a"].split()))[:3]
