from pathlib import Path

import h5py
import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::streamer.DataWarning")]

TOKENS = {"columns": "text", "per": "token", "classes": "sorted"}


def table(name="t.parquet", **columns):
    parquet.write_table(pa.table(columns), name, row_group_size=2)
    return name


def tokens(corpus, id="t"):
    return [corpus.tracks["text"].class_names[number] for number in corpus.read(id, "text")]


def test_a_name_in_place_of_a_block_is_explained():
    table(state=[[1.0, 2.0]], action=[[3.0]])
    with h5py.File("t.h5", "w") as file:
        file["demo/state"] = file["demo/action"] = np.eye(2)
    for frames, option, other in [("t.parquet", "columns", "key"), ("t.h5", "key", "columns")]:
        for name in ("action", Path("action").absolute()):
            with pytest.raises(DataError, match=rf"action does not exist.*as \{{{option}: action\}}"):
                Corpus.open(frames, **{option: "state"}, tracks={"a": name})
        with pytest.raises(DataError, match=r"reward does not exist\.$"):
            Corpus.open(frames, **{option: "state"}, tracks={"a": "reward"})
        with pytest.raises(ConfigError, match=f"track 'a': {other}: .*with `{option}`"):
            Corpus.open(frames, **{option: "state"}, tracks={"a": {other: "action"}})


def test_episodes_without_id_column_are_noted():
    with pytest.warns(DataWarning, match="several episodes.*id_column='episode_index'"):
        corpus = Corpus.open(table(episode_index=[0, 0, 1], x=[1, 2, 3]), columns="x")
    assert corpus.lengths.tolist() == [3]
    assert Corpus.open("t.parquet", id_column="episode_index").lengths.tolist() == [2, 1]
    assert Corpus.open(table(episode_index=[4, 4, 4], x=[1, 2, 3]), columns="x").lengths.tolist() == [3]


def test_a_parquet_text_is_whole_or_refused():
    text = TOKENS | {"tokens": "characters"}
    assert tokens(Corpus.open(table(x=[1], text=["\u044f" * 1024]), tracks={"text": text})) == ["\u044f"] * 1024
    with pytest.raises(DataError, match=r"track 'text'.* 1,025 characters; the limit is 1,024"):
        Corpus.open(table(x=[1], text=["a" * 1025]), tracks={"text": text})


def test_tokens_are_put_in_time_order():
    table(id=["u", "v", "u", "u"], t=[3, 1, 1, 2], x=[0] * 4, text=["c", "d", "a", "b"])
    corpus = Corpus.open("t.parquet", id_column="id", time_column="t", tracks={"text": TOKENS})
    assert (tokens(corpus, "u"), tokens(corpus, "v")) == (["a", "b", "c"], ["d"])


@pytest.mark.parametrize(("cut", "entries"), [("words", ["new york", " ", "a"]), ("characters", ["h", "i"])])
def test_a_list_of_tokens_is_not_cut_again(cut, entries):
    corpus = Corpus.open(table(x=[1, 2], text=[entries] * 2), tracks={"text": TOKENS | {"tokens": cut}})
    assert tokens(corpus) == entries


def test_a_null_in_a_list_is_no_token():
    with pytest.raises(DataError, match=r"track 'text'.*sequence 't'"):
        Corpus.open(table(x=[1], text=[["a", None]]), tracks={"text": TOKENS})


def hours(*numbers):
    return np.datetime64("2024-01-01T00:00:00") + np.array([int(3600 * n) for n in numbers], "m8[s]")


def joined(name, times, track, **options):
    """Sequence `a` always agrees with its frames, and `b` has `times`."""
    every = track.get("every", 1)
    table(id=["a"] * 4 + ["b"] * 4, t=hours(0, 1, 2, 3, 10, 11, 12, 13), x=range(8))
    own = range(0, 4, every)
    ids = ["a"] * len(own) + ["b"] * len(times)
    table("y.parquet", id=ids, t=hours(*own, *times), y=range(len(ids)))
    tracks = {name: {"files": "y.parquet", **track}}
    return Corpus.open("t.parquet", id_column="id", time_column="t", tracks=tracks, **options)


@pytest.mark.parametrize(("name", "track"), [("y", {}), ("y", {"classes": "auto"}), ("labels", {})])
def test_times_must_be_those_of_the_frames(name, track):
    assert joined(name, [11.1, 10.1, 12.1, 13.1], track).read("b", name).ravel().tolist() == [5, 4, 6, 7]
    with pytest.raises(DataError, match=f"track '{name}'.*sequence 'b'.*11:00:00 at row 4.*10:00:00 at row 4"):
        joined(name, [11, 12, 13, 14], track)
    with pytest.warns(DataWarning, match="1 faulty"):
        assert joined(name, [10, 12, 13], track, length_tolerance=1, on_error="skip").ids == ["a"]
    assert joined(name, [11, 12, 13, 14], track | {"columns": "y", "time_column": None}).ids == ["a", "b"]


def test_times_of_slow_tracks_and_trimmed_labels():
    assert joined("y", [10, 12], {"every": 2}).ids == joined("y", [11, 13], {"every": 2}).ids == ["a", "b"]
    with pytest.raises(DataError, match=r"sequence 'b'.*12:00:00.*10:00:00"):
        joined("y", [12, 14], {"every": 2})
    table(t=[1, 2], x=[0, 0])
    labels = table("y.parquet", t=[0, 1, 2], y=[5, 6, 7])
    assert Corpus.open("t.parquet", time_column="t", labels=labels, label_trim=(1, 0))["t"][1].tolist() == [6, 7]


def test_a_track_that_is_sorted_without_the_frames_is_noted():
    table(t=[2, 1], x=[20, 10], y=[2, 1])
    with pytest.warns(DataWarning, match="track 'y' were put in time order, but the frames have no times"):
        Corpus.open("t.parquet", columns="x", tracks={"y": {"columns": "y", "time_column": "t"}})
