"""A name in `classes` is a label, whatever else it looks like."""

from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

NAMES = ["sum", "Total", "mean", "NA", "nan", "NaN", "N/A", "#N/A", "none", "inf", "-", "#", "label", "target", "0.5"]
SPLIT = pytest.mark.parametrize("missing", ["raise", "split"])


def names_of(corpus):
    return [corpus.class_names[number] for id in corpus for number in corpus[id][1]]


def orders(name):
    return [name, "mul", "mul"], ["mul", "mul", name], [name] * 3


def write(name, lines):
    Path(name).write_text("\n".join(lines) + "\n")
    return name


@SPLIT
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("header", [[], ["op x"]])
def test_in_a_text_table(here, name, delimiter, header, missing):
    for labels in orders(name):
        rows = [*header, *(f"{label} {value}" for label, value in zip(labels, (1.5, 3, 9), strict=True))]
        path = write("t.csv", [row.replace(" ", delimiter) for row in rows])
        classes = write("classes.txt", ["mul", name])
        corpus = Corpus.open(path, label_column="op" if header else 0, classes=classes, missing=missing)
        assert (names_of(corpus), corpus["t"][0].ravel().tolist()) == (labels, [1.5, 3, 9])


@SPLIT
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", ["parquet", "table", "lines", "csv lines", "line", "archive", "npy", "arrays"])
def test_in_every_other_kind_of_labels(here, name, form, missing):
    np.save("u", np.zeros(3))
    for labels in orders(name):
        options = {"classes": ["mul", name], "missing": missing}
        pq.write_table(pa.table({"x": [1, 3, 9], "op": labels}), "t.parquet")
        np.save("labels", labels)
        if form == "parquet":
            corpus = Corpus.open("t.parquet", label_column="op", **options)
        elif form == "table":
            path = write("t.csv", [f"u,{label}" for label in labels])
            corpus = Corpus.open("u.npy", labels=path, id_column=0, label_column=1, **options)
        elif form == "arrays":
            corpus = Corpus.from_arrays([np.zeros(3)], labels=[labels], **options)
        else:
            path = {
                "lines": write("u.txt", labels),
                "csv lines": write("u.csv", labels),
                "line": write("u.ali", [" ".join(labels)]),
                "archive": write("ali.ark", [" ".join(["u", *labels])]),
                "npy": "labels.npy",
            }[form]
            corpus = Corpus.open("u.npy", labels="ark:" * (form == "archive") + path, **options)
        assert names_of(corpus) == labels


@pytest.mark.parametrize("name", ["nan", "NA", ""])
def test_what_is_really_absent_is_still_a_gap(here, name):
    labels, options = [name, None, "mul"], {"classes": ["mul", name], "missing": "split"}
    pq.write_table(pa.table({"x": [1, 3, 9], "op": labels}), "t.parquet")
    for corpus in (
        Corpus.open("t.parquet", label_column="op", **options),
        Corpus.from_arrays([np.zeros(3)], labels=[labels], **options),
    ):
        assert (len(corpus), names_of(corpus)) == (2, [name, "mul"])


@pytest.mark.parametrize("classes", ["sorted", ["mul"]])
def test_a_total_that_is_no_declared_class_is_reported(here, classes):
    with pytest.warns(DataWarning, match="t.csv, line 3: left out the row 'sum' as a total"):
        corpus = Corpus.open(write("t.csv", ["mul,1", "mul,3", "sum,4"]), label_column=0, classes=classes)
    assert names_of(corpus) == ["mul", "mul"]


def test_an_id_that_looks_like_a_total(here):
    corpus = Corpus.open(
        write("t.csv", ["a,1,mul", "a,3,mul", "sum,9,mul"]), id_column=0, label_column=2, classes=["mul"]
    )
    assert corpus.ids == ["a", "sum"]


def test_columns_may_be_named_as_classes_are(here):
    path = write("t.csv", ["x,y,target", "1,2,target", "3,4,x"])
    for column in ("target", 2):
        assert names_of(Corpus.open(path, label_column=column, classes=["x", "y", "target"])) == ["target", "x"]


def test_a_short_row_of_the_class_hash_is_no_comment(here):
    path = write("t.csv", ["op,x,y", *["a,1,2"] * 5, "# a comment", "#,3", "a,5,6"])
    with pytest.raises(DataError, match="line 8 has 2 cells"):
        Corpus.open(path, label_column="op", classes=["a", "#"])


@pytest.mark.parametrize(("suffix", "name"), [(".txt", "target"), (".csv", "sit")])
def test_a_first_label_is_no_header(here, suffix, name):
    np.save("u", np.zeros(2))
    path = write("u" + suffix, [name, "mul", "mul"])
    assert names_of(Corpus.open("u.npy", labels=path, classes=["mul", name], label_trim=(1, 0))) == ["mul", "mul"]
    with pytest.raises(DataError, match="2 frames but 3 labels"):
        Corpus.open("u.npy", labels=path, classes=["mul", name])


@pytest.mark.parametrize(("lines", "name"), [(["# 1", "mul"], "# 1"), (["# -0.5", "mul -2"], "#")])
def test_a_label_is_no_comment(here, lines, name):
    np.save("u", np.zeros(2))
    path = write("u.txt" if " " in name else "u.rec", lines)
    assert names_of(Corpus.open("u.npy", labels=path, classes=["mul", name])) == [name, "mul"]
