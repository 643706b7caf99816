"""What the options say about a table is obeyed, and a doubtful reading names the option that settles it."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

ROWS = [[1.5, 2], [3, 4]]
WRISTBAND = "1495437325.000000, 1495437325.000000\n32.000000, 32.000000\n1.5,2\n3,4\n"
POSES = "scorer,net,net\nbodyparts,nose,nose\ncoords,x,y\n0,1.5,2\n1,3,4\n"


def write(text, name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def write_parquet(columns, name="t.parquet"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), name)
    return name


def frames_of(corpus):
    return {id: corpus[id][0].tolist() for id in corpus}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (WRISTBAND, {"skip_rows": 2}),
        (WRISTBAND, {"skip_rows": [1, 0], "header": "none"}),
        ('an open " quote\n' + "7,7\n" * 400 + "x,y\n1.5,2\n3,4", {"skip_rows": 401}),
        ("title\n" * 400 + "x,y\n1.5,2\n3,4", {"header": 400}),
        ("x,y\nm,s\n1.5,2\nlost contact\n3,4\nend\n", {"skip_rows": [1, 3, 5], "header": 0}),
        ("junk\n\nrate,5\n\n400,410\n1.5,2\n3,4", {"skip_rows": 1, "header": 1, "columns": ["400", "410"]}),
        (POSES, {"header": [0, 1, 2], "columns": ["net_nose_x", "net_nose_y"]}),
        (POSES, {"header": [1, 2], "columns": ["nose_x", "nose_y"]}),
        ("x:y\n1.5:2\n3:4", {"delimiter": ":"}),
        ("x y\n1,5   2\n3\t4", {"delimiter": r"\s+"}),
        ("速度,y\n1.5,2\n3,4".encode("shift_jis"), {"encoding": "shift_jis", "columns": ["速度", "y"]}),
        ("\ufeffx,y\n1.5,2\n3,4", {"encoding": "utf-8", "columns": ["x", "y"]}),
        ("7,Walk,1001,1.5,2;\n7,Walk,1002,3,4;\n", {"columns": [3, 4]}),
        ("x,y\n1.5,2;\n3.0,4.0;", {}),
        ("Serial: X1,\n" * 10 + "1.5,2\n3,4", {"skip_rows": 10}),
        ("ax,ay,note\n1.5,2\n3,4,tap", {"columns": ["ax", "ay"]}),
        ("ax,ay,note\n1.5,2\n3,4", {"columns": ["ax", "ay"], "header": 0}),
    ],
)
def test_layouts(here, monkeypatch, text, options):
    monkeypatch.setattr("streamer.io.texts.BLOCK_BYTES", 14 if len(text) < 100 else 1000)
    assert_holds(pickle.loads(pickle.dumps(Corpus.open(write(text), **options))), {"t": ROWS})


def test_what_is_given_is_not_guessed(here):
    assert_holds(Corpus.open(write("0,1\n0.5,1.5"), header=None), {"t": [[0, 1], [0.5, 1.5]]})
    assert_holds(Corpus.open(write("1,5\n2,5"), delimiter=","), {"t": [[1, 5], [2, 5]]})
    assert_holds(Corpus.open("t.csv", delimiter=";"), {"t": [1.5, 2.5]})
    assert_holds(Corpus.open(write("1\n2\n3\n4"), skip_rows=[1], missing="split"), {"t": [1, 3, 4]})
    assert_holds(Corpus.open(write("a b.ark:7\n1.5 2\n3 4", "t.txt"), skip_rows=1), {"t": ROWS})


def test_a_note_that_few_rows_have(here):
    write("ax,ay,note\n3,4,tap\n" + "1,2\n" * 30)
    assert_holds(Corpus.open("t.csv", columns=["ax", "ay"]), {"t": [[3, 4]] + [[1, 2]] * 30})


def test_a_track_inherits_the_layout_or_has_its_own(here):
    write("9,9,9\n1.5,2,0\n3,4,1")
    track = {"files": write("a:b\n5:6\n7:8", "u.csv"), "skip_rows": 0, "delimiter": ":"}
    corpus = Corpus.open("t.csv", skip_rows=1, label_column=2, tracks={"u": track, "first": {"columns": [0]}})
    assert (frames_of(corpus), labels_of(corpus)) == ({"t": [[2], [4]]}, {"t": [0, 1]})
    assert [corpus.read("t", name).tolist() for name in ("u", "first")] == [[[5, 6], [7, 8]], [[1.5], [3]]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,y\nm,s\n1,2\n3,4", {"header": 0}, "line 2, column 'x', found 'm'.*`skip_rows`"),
        ("x,y\n1,2\n3,4", {"header": None}, "line 1, column '0', found 'x'"),
        ("a\nb\nx,y\n1,2\n3,o\n5,6", {"skip_rows": 2}, "line 5, column 'y'"),
        ("Serial: X1,,\n" * 10 + "1,2,3.5\n4,5,6", {}, "line 1.*`skip_rows`"),
        ("x,y\n1,2", {"header": 2}, "`header` names line 2, but the last is 1"),
        ("é,y\n1,2".encode("cp1252"), {"encoding": "utf-8"}, "doesn't fit encoding='utf-8'"),
        ("x,y\n1,2", {"encoding": "utf-16"}, "doesn't fit encoding='utf-16'"),
        ("x,y,n\n1\n3,4,a", {"columns": ["x", "y"]}, "line 2 has 1 cell"),
        ("x y z\n1 2 3\n4 6\n7 8 9", {"columns": ["x", "y"]}, "line 3 has 2 cells"),
        ("x,y\n1,2", {"time_axis": 1}, "time_axis=1 doesn't fit it"),
        ('x,y\n"[1, 2]","[3]"', {"time_axis": 1}, "line 2 has a series of 2 values, but column 'y' has 1"),
        ('x\n"[1, 2, ..., 9]"', {"time_axis": 1}, r"line 2, column 'x', found '\.\.\.'"),
    ],
)
def test_faults(here, text, options, message):
    with pytest.raises(DataError, match=message):
        Corpus.open(write(text), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"header": True},
        {"header": -1},
        {"skip_rows": "two"},
        {"delimiter": "::"},
        {"encoding": "hex"},
        {"skip_rows": 1},
    ],
)
def test_options_that_are_wrong_or_have_no_table(here, options):
    np.save("x.npy", np.ones((3, 2)))
    with pytest.raises(ConfigError, match=next(iter(options))):
        Corpus.open("x.npy", **options)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (WRISTBAND, {}, "line 1: .*a million times the next ones.*`skip_rows`"),
        ("1495437325.0\n4.0\n0.0\n0.2", {}, "a million times"),
        ("day,x\n2024-01-03,1\n2024-01-02,2", {"columns": "x"}, "'day' fall.*time_column='day'"),
        ("i,d,x\na,14.1.2024,1\nb,15.1.2024,1\na,13.1.2024,2\nb,14.1.2024,2", {"id_column": "i"}, "'d' fall"),
        ("t,x\n1700000000,1\n1700000001,2\n1700000002,3", {}, "1700000001 in column 't'.*`time_column`"),
        ("x,y,z\n1,2,3\n4,6\n7,8,9", {"columns": ["x", "y"]}, "line 3: took the cells that it lacks"),
    ],
)
def test_warnings_name_the_option(here, text, options, message):
    with pytest.warns(DataWarning, match=message):
        Corpus.open(write(text), **options)


def test_times_that_need_no_warning(here):
    write("born,day,t,x\n1990-01-01,2024-01-01,1700000000,0.3\n1980-01-01,2024-01-02,1700003600,0.30000000000000004")
    assert Corpus.open("t.csv", columns=["t", "x"]).num_frames == 2
    assert_holds(Corpus.open(write("t,x\n1700000001,1\n1700000000,2"), time_column="t"), {"t": [2, 1]})


def test_parquet_times(here):
    write_parquet({"at": np.array(["2024-01-02", "2024-01-01"], "M8[ms]"), "t": [1700000001, 1700000000]})
    with pytest.warns(DataWarning, match="(?s)float32 can't tell.*'t'.*'at' fall"):
        Corpus.open("t.parquet", columns="t")


SERIES = {"id": ["p", "q"], "x": [[3, 1, 4], [1, 5, 9, 2, 6]], "c": ["up", "down"]}
FRAMES = {"p": [[3], [1], [4]], "q": [[1], [5], [9], [2], [6]]}


@pytest.mark.parametrize(
    "text", [None, 'id,x,c\np,"[3, 1, 4]",up\nq,"[1, 5, 9, 2, 6]",down', "id,x,c\np,[3 1 4],up\nq,[1 5 9 2 6],down"]
)
def test_a_series_in_each_cell(here, text):
    path, options = write(text) if text else write_parquet(SERIES), {"label_column": "c", "classes": "sorted"}
    corpus = pickle.loads(pickle.dumps(Corpus.open(path, time_axis=1, id_column="id", **options)))
    assert (frames_of(corpus), labels_of(corpus)) == (FRAMES, {"p": [1] * 3, "q": [0] * 5})
    corpus = Corpus.open(path, time_axis=1, columns="x", **options)
    assert labels_of(corpus) == {"0": [1] * 3, "1": [0] * 5}
    with pytest.raises(DataError, match="time_axis=1"):
        Corpus.open(path, id_column="id")


def test_series_of_labels_times_and_tracks(here):
    write_parquet(
        {"x": [[1, 2], [3]], "t": [[0.5, 0], [0]], "c": [[0, 2], [1]], "k": [7, 8], "v": [[1, 2, 3], [4, 5, 6]]}
    )
    tracks = {"v": {"columns": "v", "per": "sequence", "time_column": None}}
    corpus = Corpus.open("t.parquet", time_axis=1, columns=["x", "k"], time_column="t", label_column="c", tracks=tracks)
    assert (frames_of(corpus), labels_of(corpus)) == ({"0": [[2, 7], [1, 7]], "1": [[3, 8]]}, {"0": [2, 0], "1": [1]})
    assert (corpus.rate, corpus.read("1", "v").ravel().tolist()) == (2, [4, 5, 6])
    files = [write_parquet({"x": [[1, -9, 2], []]}, "a.parquet"), write_parquet({"x": [[3]]}, "b.parquet")]
    with pytest.warns(DataWarning, match=r"1 empty \('a/1'\)"):
        corpus = Corpus.open(files, time_axis=1, missing_values=-9, missing="split")
    assert_holds(corpus, {"a/0/0": [1], "a/0/1": [2], "b/0": [3]})


def test_lists_without_time_axis(here):
    with pytest.raises(DataError, match="time_axis=1"):
        Corpus.open(write_parquet(SERIES), id_column="id", columns="x")
    write_parquet({"id": ["p", "q"], "x": [[3, 1], [1, 5]]})
    with pytest.warns(DataWarning, match="took each list for one frame.*time_axis=1"):
        Corpus.open("t.parquet", id_column="id", columns="x")
    assert_holds(Corpus.open("t.parquet", id_column="id", columns="x", time_axis=0), {"p": [[3, 1]], "q": [[1, 5]]})
    assert labels_of(Corpus.open(write_parquet({"x": [1, 2], "y": ROWS}), label_column="y")) == {"t": ROWS}


def test_a_partitioned_folder(here):
    for folder, values in {"a/month=10": [3], "a/month=2": [1, 2], "b%2Fc/month=2": [4]}.items():
        write_parquet({"x": values}, f"sales/store={folder}/part-0.parquet")
    write("", "sales/_SUCCESS")
    corpus = pickle.loads(pickle.dumps(Corpus.open("sales", id_column="store", label_column="month")))
    assert (frames_of(corpus), labels_of(corpus)) == (
        {"a": [[1], [2], [3]], "b/c": [[4]]},
        {"a": [2, 2, 10], "b/c": [2]},
    )
    assert_holds(Corpus.open("sales/store=a/month=2/part-0.parquet"), {"part-0": [1, 2]})
    write_parquet({"y": [1]}, "sales/store=d/month=1/part-0.parquet")
    with pytest.raises(DataError, match=r"store=d.*other columns"):
        Corpus.open("sales", id_column="store")


@pytest.mark.parametrize("dates", [["20240103", "20240102", "20231231"], ["02/01/2024", "01/01/2024", "12/01/2023"]])
def test_falling_dates_without_marks_or_open_to_two_readings(here, dates):
    with pytest.warns(DataWarning, match="'day' fall"):
        Corpus.open(write("day,x\n" + "".join(f"{date},1\n" for date in dates)), columns="x")
    assert Corpus.open(write("day,x\n" + "".join(f"{date},1\n" for date in dates[::-1])), columns="x").num_frames == 3


def test_dates_that_fall_in_only_one_reading(here):
    assert Corpus.open(write("day,x\n02/01/2024,1\n01/02/2024,1\n"), columns="x").num_frames == 2
