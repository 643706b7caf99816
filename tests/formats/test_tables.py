import csv
import gzip
import io
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning, Loader
from tests.support.helpers import assert_holds, labels_of, random_sequences

pytest.importorskip("pyarrow")

TEXT = "id,x,y z,label\n007,0.5,1200.25,sit\n007,-1.5,2,café\nb,2.125,3.5,sit\nb,7,8.5,run\n"
NAMED = {"id_column": "id", "label_column": "label", "classes": ["sit", "run", "café"]}
FRAMES = {"007": [[0.5, 1200.25], [-1.5, 2]], "b": [[2.125, 3.5], [7, 8.5]]}
LABELS = {"007": [0, 2], "b": [0, 1]}


def rewritten(text, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(io.StringIO(text)))
    return out.getvalue()


def german(text):
    return text.replace(",", ";").replace(".", ",")


SAVED_AS = {
    "plain": TEXT,
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": TEXT.encode("cp1252"),
    "decomposed": TEXT.replace("é", "e\u0301"),
    "gzip": gzip.compress(TEXT.encode()),
    "CR": TEXT.replace("\n", "\r"),
    "doubled CR": TEXT.replace("\n", "\r\r\n"),
    "no last line end": TEXT.rstrip(),
    "blank lines": "\n" + TEXT.replace("\n", "\n  \n") + ",,,\n,,,\n",
    "bars": TEXT.replace(",", "|"),
    "aligned": rewritten(TEXT, delimiter=" ").replace("5 ", "5   ").replace("\n", "\n  "),
    "spaces after commas": rewritten(TEXT, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "padded": TEXT.replace(",", " , "),
    "last commas": TEXT.replace("\n", ",\n"),
    "last commas in the rows": TEXT.replace("\n", ",\n").replace("label,", "label"),
    "last comma in the header": TEXT.replace("label", "label,"),
    "other case": TEXT.replace("id,x,y z,label", "ID,X ,Y  Z,Label"),
    "titles": "Walking trial\nExported 01/02/2024 10:30\n\n" + TEXT,
    "padded titles": "Trial,,,\nRate,100,,\n,,,\n" + TEXT,
    "sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "group names": ",acc,acc,\n" + TEXT,
    "comments": "# made by a logger\n# " + TEXT.replace("b,7", "# paused\nb,7"),
    "code fence": f"```csv\n{TEXT}```\n",
    "decimal commas": german(TEXT),
    "quoted decimal commas": german(TEXT).replace(";", '","').replace("\n", '"\n"').join('""')[:-2],
    "thousands": TEXT.replace("1200.25", '"1,200.25"'),
    "German thousands": german(TEXT).replace("1200", "1.200"),
    "French thousands": german(TEXT).replace("1200", "1\u202f200"),
    "spellings": TEXT.replace("-1.5", "\u22121.5").replace("0.5", "+5E-1"),
    "interleaved": "".join(TEXT.splitlines(True)[row] for row in (0, 1, 3, 2, 4)),
}


def write(text, name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr("streamer.io.texts.BLOCK_BYTES", 14)


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
def test_tables_as_people_save_them(here, request, form, name):
    if name == "t.txt":
        request.getfixturevalue("tiny_blocks")
    for columns in (None, ["x", "y z"]):
        corpus = Corpus.open(write(SAVED_AS[form], name), columns=columns, **NAMED)
        assert {id: corpus[id][0].tolist() for id in corpus} == FRAMES
        assert labels_of(corpus) == LABELS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4.5\n", [[1, 2], [3, 4.5]]),
        ("0,1\n2,-3\n", [[0, 1], [2, -3]]),
        ("0, 1\n2, 3\n", [[0, 1], [2, 3]]),
        ("x\n1,500\n2,125\n", [1.5, 2.125]),
        ("0,1,2\n3,4,5\n6,7,8\n9,10,11\n12,13,14", np.arange(15).reshape(5, 3)),
        ("1,5;2\n3;4,25\n", [[1.5, 2], [3, 4.25]]),
        ("1,500;2,125\n3,000;4,250\n", [[1.5, 2.125], [3, 4.25]]),
        ("1,5 2\n3,0 4,25\n", [[1.5, 2], [3, 4.25]]),
        ("1,5\t2\n3,0\t4,25\n", [[1.5, 2], [3, 4.25]]),
        ("# x y\n 1.0e+00  2\n-3\t 4\n", [[1, 2], [-3, 4]]),
        ("A title\n1,2.5\n3,4\n", [[1, 2.5], [3, 4]]),
        ("rate,100\n\ntime [s],x\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("1 200,5\t2\n3 000\t4\n", [[1200.5, 2], [3000, 4]]),
        ("1\n2\n3", [1, 2, 3]),
        ("x\n1,5\n2\n3,25", [1.5, 2, 3.25]),
        ("x\n\n1\n2\n\n", [1, 2]),
        ("x,y\n1,2", [[1, 2]]),
        ("0,1,label\n0.5,2,1\n3,4,0", [[0.5, 2, 1], [3, 4, 0]]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*took (the numbers|the commas for decimal|'0,1(,2)?' for a row)")
def test_with_no_options_a_file_is_one_sequence(here, text, expected):
    assert_holds(Corpus.open(write(text)), {"t": expected})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,x,y\n2024-01-01,1,2\n2024-01-02,3,4", r"1 column: 'date' \(it holds text, such as '2024-01-01'\)"),
        ("x;y;at\n1;2;31.01.2024 10:00\n3;4;01.02.2024 10:00", "'at'"),
        ('x,note,y\n1,"two\nlines, one cell",2\n3,,4', "'note'"),
        ("gain,1,5\n\nat,x,y\nMon,1,2\nTue,3,4", "line 1: took 'gain,1,5' for a title"),
        (",x,y\n0,1,2\n1,3,4", "'0' .it has no name"),
        ("Unnamed: 0.1,Unnamed: 0,x,y\n0,0,1,2\n1,1,3,4", "2 columns: 'Unnamed: 0.1'"),
        ('"x" "y"\n"1" 1 2\n"2" 3 4', "'0' .it has no name"),
        ("0,1,label\n1,2,sit\n3,4,run", "line 1: took the numbers for the names"),
        ("x,spare,y\n1,,2\n3,,4", "'spare' .it is empty"),
        ("x,y,ok\n1,2,True\n3,4,False", "'ok'"),
        ("x,y\nm/s,kg\n1,2\n3,4", "line 2: left out a row of text"),
        ("x,y\n-,-\n1,2\n3,4", "line 2: left out a row of text"),
        ("Date,y\n1,2\n3,4", "'Date' holds numbers"),
        ("x,y\n1,2\n,\n3,4", "line 3: left out an empty row"),
        ("0,1\n1.0,2.0\n3.0,4.0", "line 1: took the numbers for the names"),
        (",0,1\n0,1,2\n1,3,4", "line 1: took the numbers for the names"),
        ("1,2\n3,4", "line 1: took the comma in '1,2' for a delimiter"),
        ("12:00 1,0 2,0\n12:01 3,0 4,0", "such as '12:00'"),
        ("at,x,y\nMon,1,2\nTue,3,4\n\nTotal,4,6\n", "line 5: left out the row 'Total'"),
    ],
)
def test_what_is_left_out_is_reported(here, text, message):
    with pytest.warns(DataWarning, match=message) as caught:
        assert_holds(Corpus.open(write(text)), {"t": [[1, 2], [3, 4]]})
    assert len(caught) == 1


def test_given_columns_keep_their_order_and_warn_of_nothing(here):
    write("date,x,X,ok\nMon,1,2,true\nTue,3,4,FALSE\n")
    corpus = Corpus.open("t.csv", columns=["OK", "X", 1])
    assert_holds(corpus, {"t": [[1, 2, 1], [0, 4, 3]]})
    assert (corpus.columns, corpus.skipped_columns) == (["ok", "X", "x"], {})
    with pytest.warns(DataWarning):
        assert list(Corpus.open("t.csv").split(0.5, by="time")[0].skipped_columns) == ["date", "ok"]
    corpus = Corpus.open(write("1,2,sit\n3,4,run\n"), label_column=2, classes="sorted")
    assert (corpus["t"][0].tolist(), labels_of(corpus)) == ([[1, 2], [3, 4]], {"t": [1, 0]})


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,y\n1,2\n3,4o\n5,6", {}, "sequence 't': expected a number at line 3, column 'y', found '4o'"),
        ("x,y\n1,2o\n3,4\n5,6", {}, "line 2, column 'y', found '2o'"),
        ("1,2o,3\n4,5,6\n7,8,9", {}, "line 1, column '1', found '2o'"),
        ('t,x\n"a\nb",1\n\nc,2\nd,#DIV/0!', {}, "line 6, column 'x'"),
        ("x,y\n1,2\n3,\n5,6", {}, "line 3, column 'y', found an empty cell. missing='split'"),
        ("x\n1\n2\n3\nNaN\n5", {}, "line 5, column 'x', found NaN"),
        ('x\n1\n""\n5', {}, "line 3, column 'x', found an empty cell"),
        ("x,y\n1,2\n3,1e39", {"missing": "split"}, "fit float32, found '1e39' at line 3"),
        ("x,y\n1,2\n3,oops\n4,5", {"missing": "split"}, "found 'oops'"),
        ("x,y\n1,2\n3\n5,6", {}, "line 3 has 1 cell, but the table has 2 columns"),
        ("x,y\n1,2\n3,4\n5,6,7", {}, "line 4 has 3 cells"),
        ("1,2\n3,4,5\n6,7,8", {}, "line 1 has 2 cells, but line 2 has 3"),
        ("x,y,z\n1,2\n3,4", {}, "line 1 has 3 cells, but line 2 has 2"),
        ('x,t\n1,a\n2,"b\n3,c\n4,d', {}, "line 3: a quote"),
        ('x,y\n1,"1,200"\n2,300', {}, "'1,200' at line 2, column 'y' is ambiguous"),
        ("x;y\n1,5;1.200\n2,5;300", {}, "'1.200' at line 2, column 'y' is ambiguous"),
        ('x\n"1,200"\n300', {}, "'1,200' at line 2, column 'x' is ambiguous"),
        ("#DIV/0!,#DIV/0!\n1,2\n3,4", {}, "line 1, column '0', found '#DIV/0!'"),
        ("x,y\n", {}, "1 empty"),
        ("Some words\nand more", {}, "no column of numbers"),
        ("speed,y\n1,2", {"columns": ["sped"]}, "no column 'sped' for `columns`.*Did you mean 'speed'"),
        ("x,x\n1,2", {"columns": "x"}, "columns 0 and 1 both fit"),
        ("x,y\n1,2", {"id_column": "id"}, "no column 'id' for `id_column`"),
        ("id,x\na,1\n,2", {"id_column": "id"}, "line 3 has no id"),
        ("x,y\n1,0\n2,\n3,1", {"label_column": "y"}, "expected a label at line 3, column 'y'"),
        ("x,y\n1,0\n2,1", {"labels": "t.csv"}, "can't tell which column has the labels"),
    ],
)
def test_faults_name_their_place(here, text, options, message):
    with pytest.raises(DataError, match=message) as caught:
        Corpus.open(write(text), **options)
    assert "t.csv" in str(caught.value) or "empty" in message


def test_places_settle_that_a_comma_is_a_delimiter(here):
    assert_holds(Corpus.open(write("1,2\n3,4"), columns=[0, 1]), {"t": [[1, 2], [3, 4]]})


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("400,410,420", "0.5,1.5,2.5"),
        ("400,410", "0.5,1.5"),
        ("0,1,2", "5,6,7"),
        ("1,2,3", "7,5,6"),
        ("0,1", "-7,5"),
        ("0", "512"),
        ("0", "0.5"),
    ],
)
def test_a_first_row_that_may_be_a_header_of_numbers(here, header, row, count):
    write(f"{header}\n" + f"{row}\n" * count)
    with pytest.warns(DataWarning, match=f"took '{header}' for a row"):
        assert Corpus.open("t.csv").num_frames == count + 1
    assert Corpus.open("t.csv", columns=header.split(",")).num_frames == count


def test_a_numbered_header_above_a_column_of_text(here):
    with pytest.warns(DataWarning, match="took the numbers for the names"):
        corpus = Corpus.open(write("0,1,2\nsit,1,2\nrun,3,4\nsit,5,6\n"), label_column=0, classes="sorted")
    assert (corpus.num_frames, corpus.class_names) == (3, ["run", "sit"])


def test_a_first_row_of_numbers_beside_a_word_may_be_a_header(here):
    with pytest.warns(DataWarning, match="took '0,1,gait' for a row"):
        Corpus.open(write("0,1,gait\n5,2,sit\n6,4,run\n"), label_column=2, classes="sorted")


@pytest.mark.filterwarnings("ignore:.*took the numbers")
@pytest.mark.parametrize(("text", "name"), [(",0,1\n0,5,2\n1,6,4", "0"), ("'at','V5'\n0,5\n1,6", "V5")])
def test_names_beside_an_index_or_in_single_quotes(here, text, name):
    assert_holds(Corpus.open(write(text), columns=[name]), {"t": [5, 6]})


@pytest.mark.parametrize("word", ["NA", "<NA>", "N/A", "n/a"])
def test_a_missing_label_is_no_class(here, word):
    corpus = Corpus.open(write(f"x,c\n1,sit\n2,{word}\n3,run"), label_column="c", classes="sorted", missing="split")
    assert (corpus.ids, corpus.class_names) == (["t/0", "t/1"], ["run", "sit"])


def test_labels_come_from_the_same_rows_as_the_frames(here):
    corpus = Corpus.open(write("10,20,30\n1,2,0\n3,4,1\n"), columns=["10", "20"], label_column=2)
    assert (corpus["t"][0].tolist(), labels_of(corpus)) == ([[1, 2], [3, 4]], {"t": [0, 1]})


def test_a_faulty_cell_costs_only_its_sequence(here, tiny_blocks):
    with pytest.warns(DataWarning, match="1 faulty"):
        corpus = Corpus.open(write(TEXT.replace("-1.5", "-l.5")), on_error="skip", **NAMED)
    assert (corpus.ids, corpus["b"][0].tolist(), labels_of(corpus)) == (["b"], FRAMES["b"], {"b": [0, 1]})


def test_splitting_at_what_is_missing(here, tiny_blocks):
    write("id,x,y,c\na,1,,0\na,2,2,1\na,3,3,\na,4,4,2\n,,,\na,5,5,0\nb,6,n/a,9\nb,7,7,1\nc,NaN,8,0\n")
    with pytest.warns(DataWarning, match=r"1 empty \('c'\)"):
        corpus = Corpus.open("t.csv", id_column="id", label_column="c", missing="split")
    assert_holds(corpus, {"a/0": [[2, 2]], "a/1": [[4, 4]], "a/2": [[5, 5]], "b": [[7, 7]]})
    assert (labels_of(corpus), corpus.num_classes) == ({"a/0": [1], "a/1": [2], "a/2": [0], "b": [1]}, 3)
    assert_holds(Corpus.open(write("1\n2\nNaN\nNaN\nNaN"), missing="split"), {"t": [1, 2]})
    for gap in ("NaN", '""', ""):
        assert Corpus.open(write(f"x\n1\n2\n3\n{gap}\n5\n6\n7\n"), missing="split").lengths.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["0", "2"], {}, [0, 2]),
        (["0,5", "2"], {}, [[0.5], [2]]),
        (["0.0", "2.0"], {"classes": 3}, [0, 2]),
        (["20", "10"], {"classes": ["10", "20"]}, [1, 0]),
        (["None", "1.5 m"], {"classes": "sorted"}, [1, 0]),
        (["0", "2"], {"label_column": ["c", "x"]}, [[0, 1], [2, 3]]),
    ],
)
def test_kinds_of_labels(here, cells, options, expected):
    write(f"x;y;c\n1;2;{cells[0]}\n3;4;{cells[1]}\n")
    assert labels_of(Corpus.open("t.csv", **{"label_column": "c"} | options)) == {"t": expected}


def test_a_folder_of_tables_with_a_table_of_classes(here):
    (here / "runs").mkdir()
    for name, text in {"a.csv": "x,y\n1,2\n3,4", "b.TSV": "Y\tX\n6\t5", "c.csv": "x,y\n", "README.md": "#"}.items():
        write(text, f"runs/{name}")
    options = {
        "labels": write("Diary,\n,\nrun,activity\nb,walk\na,sit\n"),
        "label_column": "activity",
        "classes": "sorted",
    }
    with pytest.warns(DataWarning, match="1 empty"):
        corpus = Corpus.open("runs", id_column="run", **options)
    assert_holds(corpus, {"a": [[1, 2], [3, 4]], "b": [[5, 6]]})
    assert labels_of(corpus) == {"a": [0, 0], "b": [1]}
    by_place = {"labels": write("b,walk\na,sit\n", "bare.csv"), "label_column": 1, "id_column": 0, "classes": "sorted"}
    np.savez("x.npz", a=[1], b=[2])
    assert labels_of(Corpus.open("x.npz", **by_place)) == {"a": [0], "b": [1]}
    with pytest.raises(ConfigError, match="id_column: 'rum'"):
        Corpus.open("runs", id_column="rum", **options)
    for text in ("x,z\n1,2", "x,y,z\n1,2,3", "x,y\n1,high"):
        write(text, "runs/c.csv")
        with pytest.raises(DataError, match=r"c\.csv.*(like the first table|found 'high')"):
            Corpus.open("runs")


@pytest.mark.parametrize(
    "text", ["x,y\n1.5,2\n", "x;y\n1,5;2\n", "x,y\nm,s\n1.5,2\n", "Run 2\nx,y\n1.5,2\n", "y,x\n2,1.5\n"]
)
@pytest.mark.filterwarnings("ignore:.*left out a row of text")
def test_a_later_table_may_have_another_dialect(here, text):
    files = [write("x,y\n0.5,1\n", "a.csv"), write(text + text.splitlines(True)[-1] * 9, "b.csv")]
    assert_holds(Corpus.open(files), {"a": [[0.5, 1]], "b": [[1.5, 2]] * 10})


def test_a_long_table_is_neither_held_nor_pickled(here, monkeypatch):
    monkeypatch.setattr("streamer.io.texts.BLOCK_BYTES", 1 << 15)
    frames = random_sequences([1000], 16)[0]
    rows = "".join(",".join(map(str, row)) + "\n" for row in frames)
    Corpus.open(write(rows))
    write(rows * 50)
    tracemalloc.start()
    corpus = Corpus.open("t.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * frames.nbytes / 2
    assert len(pickle.dumps(corpus)) < 3000
    assert_holds(pickle.loads(pickle.dumps(corpus)), {"t": np.tile(frames, (50, 1))})


def test_without_pyarrow_the_extra_is_named(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DataError, match=r"t\.csv looks like a table.*extra `tables`"):
        Corpus.open(write(TEXT))


def test_a_constant_column_of_a_table_normalises_to_zeros_and_a_held_out_6_to_1(here):
    Path("train.csv").write_text("x\n5\n5\n5\n")
    Path("test.csv").write_text("x\n6\n")
    train = Corpus.open("train.csv").load(device="cpu", transforms=[{"normalize": "global"}])
    test = Corpus.open("test.csv").load(device="cpu", like=train)
    assert [Loader(store).batch(0).ravel().tolist() for store in (train, test)] == [[0, 0, 0], [1]]
