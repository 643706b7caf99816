import pickle
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds
from tests.support.kaldi import text_ark, write_ark
from tests.support.writers import htk_bytes

pytestmark = pytest.mark.usefixtures("here")

LENGTHS = {"a": 25, "b": 40, "c": 33}


def counting(rows, width, start=0):
    return start + np.arange(rows * width, dtype=np.float32).reshape(rows, width)


FRAMES = {id: counting(rows, 2, 1000 * n) for n, (id, rows) in enumerate(LENGTHS.items())}
WEIGHTS = {id: np.arange(rows, dtype=np.float32) / 4 for id, rows in LENGTHS.items()}
TENTHS = {id: counting(-(-rows // 10), 3, rows) for id, rows in LENGTHS.items()}
VECTORS = {id: np.arange(4, dtype=np.float32) + rows for id, rows in LENGTHS.items()}


def rows(corpus, track):
    return {id: corpus.read(id, track).tolist() for id in corpus}


def lists(arrays):
    return {id: np.asarray(values).tolist() for id, values in arrays.items()}


def names(corpus, track):
    return {id: [corpus.tracks[track].class_names[n] for n in ids] for id, ids in rows(corpus, track).items()}


def with_track(track, **options):
    return Corpus.from_arrays(FRAMES, tracks={"t": track}, **options)


def from_files(track, **options):
    write_ark(Path("feats.ark"), FRAMES)
    return Corpus.open("feats.ark", tracks={"t": track}, **options)


def test_speech_streams_are_joined_by_id():
    clean, states = {id: -FRAMES[id] for id in "cab"}, {id: np.arange(n) % 7 for id, n in LENGTHS.items()}
    for name, entries in {
        "feats": FRAMES,
        "clean": clean,
        "iv": TENTHS,
        "w": WEIGHTS,
        "xv": VECTORS,
        "ali": states,
    }.items():
        places = write_ark(Path(f"{name}.ark"), entries)
        Path(f"{name}.scp").write_text("".join(f"{id} {place}\n" for id, place in places.items()))
    Path("utt2lang").write_text("c fr\na en\nb fr\n")
    Path("utt2dur").write_text("a 0.25\nb 0.5\nc 4\n")
    Path("langs.txt").write_text("fr\nen\n")
    tracks = {
        "clean": "clean.scp",
        "ivector": {"files": "iv.scp", "every": 10},
        "weight": Path("w.ark"),
        "xvector": {"files": "xv.scp", "per": "sequence"},
        "state": {"files": "ali.ark", "classes": "auto"},
        "language": {"files": "utt2lang", "per": "sequence", "classes": "langs.txt"},
        "duration": {"files": "utt2dur", "per": "sequence"},
    }
    corpus = Corpus.open(
        "feats.scp", tracks=tracks, labels={"a": 1, "b": 0, "c": 2}, speakers={"a": "z", "b": "y", "c": "z"}
    )
    assert {name: (t.dim, t.per, t.every, t.num_classes, t.class_names) for name, t in corpus.tracks.items()} == {
        "frames": (2, "frame", 1, None, None),
        "labels": (1, "sequence", 1, 3, None),
        "clean": (2, "frame", 1, None, None),
        "ivector": (3, "frame", 10, None, None),
        "weight": (1, "frame", 1, None, None),
        "xvector": (4, "sequence", 1, None, None),
        "state": (1, "frame", 1, 7, None),
        "language": (1, "sequence", 1, 2, ["fr", "en"]),
        "duration": (1, "sequence", 1, None, None),
        "speaker": (1, "sequence", 1, 2, ["y", "z"]),
        "sequence": (1, "sequence", 1, 3, ["a", "b", "c"]),
        "position": (1, "frame", 1, None, None),
    }
    expected = {
        "clean": clean,
        "ivector": TENTHS,
        "weight": {id: values[:, None] for id, values in WEIGHTS.items()},
        "xvector": VECTORS,
        "state": states,
        "language": {"a": 1, "b": 0, "c": 0},
        "duration": {"a": [0.25], "b": [0.5], "c": [4]},
        "labels": {"a": 1, "b": 0, "c": 2},
        "speaker": {"a": 1, "b": 0, "c": 1},
        "sequence": {"a": 0, "b": 1, "c": 2},
        "position": {id: range(n) for id, n in LENGTHS.items()},
    }
    for each in (corpus, pickle.loads(pickle.dumps(corpus))):
        assert {name: rows(each, name) for name in expected} == {name: lists(v) for name, v in expected.items()}
    assert {Path(path).name for path in corpus.contents.paths} >= {path.name for path in Path().iterdir()} - {
        "w.scp",
        "ali.scp",
    }
    with pytest.raises(ConfigError, match=r"no track 'ivectr'.*Did you mean 'ivector'"):
        corpus.read("a", "ivectr")


@pytest.mark.parametrize("kind", ["memory", "npz", "npy", "text", "chunked", "doubles"])
def test_a_vector_is_one_row_of_its_sequence(kind):
    np.savez_compressed("npz", **VECTORS)
    Path("npy").mkdir()
    Path("text").write_text("".join(f"{id} [ {' '.join(map(str, v))} ]\n" for id, v in VECTORS.items()))
    write_ark(Path("doubles"), {id: vector.astype(float) for id, vector in VECTORS.items()})
    with h5py.File("chunked", "w") as file:
        for id, vector in VECTORS.items():
            np.save(f"npy/{id}.npy", vector)
            file.create_dataset(id, data=vector, compression="gzip")
    source = {"values": VECTORS} if kind == "memory" else {"files": "npz.npz" if kind == "npz" else kind}
    assert rows(from_files(source | {"per": "sequence"}), "t") == lists(VECTORS)


def test_arrays_end_to_end_bring_a_row_for_each_sequence():
    arrays = {"lengths": list(LENGTHS.values()), "ids": list(LENGTHS), "goal": np.stack(list(VECTORS.values()))}
    np.savez("all.npz", x=np.concatenate(list(FRAMES.values())), w=np.concatenate(list(WEIGHTS.values())), **arrays)
    corpus = Corpus.open("all.npz", key=["w", "x"], tracks={"goal": {"key": "goal", "per": "sequence"}})
    assert_holds(corpus, {id: np.column_stack([WEIGHTS[id], FRAMES[id]]) for id in FRAMES})
    assert rows(corpus, "goal") == lists(VECTORS)


def write_demos(**storage):
    with h5py.File("demos.hdf5", "w") as file:
        for n, frames in enumerate(FRAMES.values()):
            arrays = {"obs/a": frames, "obs/b": frames[:, 0].astype(float) / 2, "next_obs/a": frames + 1}
            for name, values in (arrays | {"actions": -frames, "dones": np.arange(len(frames)) // 24}).items():
                file.create_dataset(f"data/demo_{n}/{name}", data=values, **storage)
        file["mask/train"] = [b"demo_0"]


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_robomimic_keys_are_joined_side_by_side(storage):
    write_demos(**storage)
    tracks = {
        "action": {"key": "actions"},
        "both": {"key": ["actions", "obs/a"]},
        "done": {"key": "dones", "classes": 2},
    }
    corpus = Corpus.open("demos.hdf5", key=["obs/b", "obs/a"], tracks=tracks)
    demos = {f"data/demo_{n}": frames for n, frames in enumerate(FRAMES.values())}
    assert_holds(corpus, {id: np.column_stack([x[:, 0] / 2, x]) for id, x in demos.items()})
    assert rows(corpus, "action") == {id: (-x).tolist() for id, x in demos.items()}
    assert rows(corpus.subset(start=3, stop=5), "both") == {
        id: np.hstack([-x, x])[3:5].tolist() for id, x in demos.items()
    }
    assert rows(corpus, "done")["data/demo_0"] == [0] * 24 + [1]


def test_keys_that_cannot_be_joined_are_faults():
    write_demos()
    with h5py.File("demos.hdf5", "a") as file:
        del file["data/demo_0/obs/b"], file["data/demo_1/obs/b"]
        file["data/demo_1/obs/b"] = np.zeros(39)
    with pytest.warns(DataWarning):
        corpus = Corpus.open("demos.hdf5", key=["obs/a", "obs/b"], on_error="skip")
    assert corpus.ids == ["data/demo_2"]
    assert "no array 'obs/b'" in corpus.skipped["data/demo_0"]
    assert "'obs/a' has 40 rows, but 'obs/b' has 39" in corpus.skipped["data/demo_1"]


def test_lerobot_columns():
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = {
        "observation.state": [[0.0, 1], [2, 3], [4, 5], [6, 7], [8, 9]],
        "action": [[n, n, -n] for n in range(5)],
        "episode_index": [0, 0, 0, 1, 1],
        "task_index": [2, 2, 2, 1, 1],
        "task": ["lift it"] * 3 + ["drop it now"] * 2,
        "goal": [[1.5, 2]] * 3 + [[3, 4]] * 2,
    }
    parquet.write_table(pa.table(columns), "episodes.parquet")
    tracks = {
        "action": {"columns": ["action"]},
        "task": {"columns": "task_index", "per": "sequence", "classes": "auto"},
        "words": {"columns": "task", "per": "token", "classes": "sorted"},
        "goal": {"columns": "goal", "per": "sequence"},
    }
    corpus = Corpus.open("episodes.parquet", columns="observation.state", id_column="episode_index", tracks=tracks)
    assert rows(corpus, "action") == {"0": columns["action"][:3], "1": columns["action"][3:]}
    assert (rows(corpus, "task"), rows(corpus, "goal")) == ({"0": 2, "1": 1}, {"0": [1.5, 2], "1": [3, 4]})
    assert names(corpus, "words") == {"0": ["lift", "it"], "1": ["drop", "it", "now"]}
    with pytest.raises(DataError, match=r"track 'a'.*'0'.*found \[0. 0. 0.\] at row 0 and .* at row 1"):
        Corpus.open(
            "episodes.parquet",
            columns="goal",
            id_column="episode_index",
            tracks={"a": {"columns": "action", "per": "sequence"}},
        )


def test_token_ids_in_a_column_of_lists():
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pa.table({"id": ["c", "a", "b"], "ids": [[3, 1], [], [0, 2, 2]]}), "tokens.parquet")
    corpus = from_files({"files": "tokens.parquet", "id_column": "id", "columns": "ids", "per": "token", "classes": 4})
    assert rows(corpus, "t") == {"a": [], "b": [0, 2, 2], "c": [3, 1]}


def test_a_column_of_texts_has_no_missing_values_and_no_numbers():
    pytest.importorskip("pyarrow")
    Path("texts.csv").write_text(f"id,said\na,NA\nb,\nc,{'go ' * 500}\na,1.50\n")
    corpus = from_files(
        {"files": "texts.csv", "id_column": "id", "columns": "said", "per": "token", "classes": "sorted"}
    )
    assert names(corpus, "t") == {"a": ["NA", "1.50"], "b": [], "c": ["go"] * 500}


def test_the_columns_of_tracks_are_no_default_features():
    pytest.importorskip("pyarrow")
    Path("walks.csv").write_text("walk,x,load,y,gait,mood\nw,1,10,2,run,up\nv,3,20,4,jog,up\nw,5,30,6,jog,down\n")
    Path("people.csv").write_text("who,age,height\nv,30,1.5\nw,40,1.75\n")
    tracks = {
        "load": {"columns": "load"},
        "mood": {"columns": "mood", "classes": "sorted"},
        "labels": {"columns": "gait", "classes": ["run", "jog"]},
        "person": {"files": "people.csv", "id_column": "who", "per": "sequence"},
    }
    corpus = Corpus.open("walks.csv", id_column="walk", tracks=tracks)
    assert corpus.columns == ["x", "y"]
    assert (rows(corpus, "load"), rows(corpus, "mood")) == ({"w": [[10], [30]], "v": [[20]]}, {"w": [1, 0], "v": [1]})
    assert (rows(corpus, "labels"), corpus.class_names) == ({"w": [0, 1], "v": [1]}, ["run", "jog"])
    assert rows(corpus, "person") == {"w": [40, 1.75], "v": [30, 1.5]}
    with pytest.raises(DataError, match=r"track 'm'.*no column 'mod' for `columns`"):
        Corpus.open("walks.csv", columns="x", tracks={"m": {"columns": "mod", "classes": 2}})


def test_tracks_follow_the_time_order_and_its_gaps():
    pytest.importorskip("pyarrow")
    days = [2, 1, 3, 6, 5]
    Path("sales.csv").write_text(
        "shop,date,sold,price,sale\n" + "".join(f"s,2020-01-0{n},{n},{-n},{n % 2}\n" for n in days)
    )
    Path("shops.csv").write_text("shop,area\ns,70\n")
    tracks = {
        "price": {"columns": "price"},
        "sale": {"columns": "sale", "classes": 2},
        "area": {"files": "shops.csv", "per": "sequence"},
    }
    corpus = Corpus.open("sales.csv", id_column="shop", time_column="date", missing="split", tracks=tracks)
    assert rows(corpus, "price") == {"s/0": [[-1], [-2], [-3]], "s/1": [[-5], [-6]]}
    assert (rows(corpus, "sale"), rows(corpus, "area")) == (
        {"s/0": [1, 0, 1], "s/1": [1, 0]},
        {"s/0": [70], "s/1": [70]},
    )
    assert (corpus.tracks["calendar"].dim, corpus.subset(stop="2d").lengths.tolist()) == (4, [2, 2])


TEXTS = {"a": "the  cat 1984", "b": "", "c": "1984"}


@pytest.mark.parametrize("source", ["text", "folder", "values"])
def test_words_and_characters(source):
    Path("text").write_text("".join(f"{id} {text}\n" for id, text in TEXTS.items()))
    Path("folder").mkdir()
    for id, text in TEXTS.items():
        Path(f"folder/{id}.txt").write_text(text)
    track = {"per": "token"} | ({"values": TEXTS} if source == "values" else {"files": source})
    corpus = from_files(track | {"classes": "sorted", "reserved": ["<blank>"]})
    assert corpus.tracks["t"].class_names == ["<blank>", "1984", "cat", "the"]
    assert rows(corpus, "t") == {"a": [3, 2, 1], "b": [], "c": [1]}
    corpus = from_files(track | {"classes": "sorted", "tokens": "characters"})
    assert names(corpus, "t") == {"a": list("the cat 1984"), "b": [], "c": list("1984")}
    corpus = from_files(track | {"classes": ["the", "<b>", "cat"], "reserved": "<b>", "unknown": "<unk>"})
    assert corpus.tracks["t"].class_names == ["<b>", "the", "cat", "<unk>"]
    assert rows(corpus, "t") == {"a": [1, 2, 3], "b": [], "c": [3]}
    Path("tokens.txt").write_text("? 0\n<space> 1\nt 2\n")
    corpus = from_files(track | {"classes": "tokens.txt", "tokens": "characters", "unknown": "?"})
    assert rows(corpus, "t")["a"] == [2, 0, 0, 1, 0, 0, 2, 1, 0, 0, 0, 0]
    with pytest.raises(DataError, match=r"track 't'.*'a': unknown class name 'cat' at token 1.*`unknown`"):
        from_files(track | {"classes": ["the", "1984"]})


def test_tokens_as_ids_keep_their_names_when_others_are_reserved():
    Path("text.int").write_text("a 0 1\nb 1\nc\n")
    for source in ({"files": "text.int"}, {"values": {"a": [0, 1], "b": [1], "c": []}}):
        track = source | {"per": "token"}
        assert rows(from_files(track | {"classes": "auto"}), "t") == {"a": [0, 1], "b": [1], "c": []}
        corpus = from_files(track | {"classes": ["x", "y"], "reserved": ["-"]})
        assert names(corpus, "t") == {"a": ["x", "y"], "b": ["y"], "c": []}


def test_a_transcript_that_is_not_declared_as_one_says_what_it_needs():
    Path("text").write_text("a the cat sat down\nb on the mat in the sun\nc yes\n")
    with pytest.raises(DataError, match=r"line 1, sequence 'a': expected a number, found 'the'.*`classes`"):
        from_files("text")
    with pytest.raises(DataError, match="give per='token'"):
        from_files({"files": "text", "classes": "sorted"})


def test_a_table_of_spaces_is_no_list_of_vectors():
    pytest.importorskip("pyarrow")
    Path("t.txt").write_text("".join(f"{id} {value}\n" for id in WEIGHTS for value in WEIGHTS[id]))
    assert rows(from_files({"files": "t.txt", "id_column": 0}), "t") == {
        id: w[:, None].tolist() for id, w in WEIGHTS.items()
    }


def test_a_list_of_names_is_not_cut_again():
    corpus = with_track({"values": [["New York"], ["a", "b c"], "a a"], "per": "token", "classes": "sorted"})
    assert names(corpus, "t") == {"a": ["New York"], "b": ["a", "b c"], "c": ["a", "a"]}


def test_segments_give_tokens_or_rows_at_the_tracks_rate():
    entries = (f'"*/{id}.lab"\n0 0.2 sil\n0.2 {n / 100} ah\n.\n' for id, n in {"a": 30, "b": 40, "c": 40}.items())
    Path("all.mlf").write_text("#!MLF!#\n" + "".join(entries))
    track = {"files": "all.mlf", "classes": ["sil", "ah"]}
    assert rows(from_files(track | {"per": "token"}), "t") == {id: [0, 1] for id in "abc"}
    assert rows(from_files(track | {"every": 10}), "t") == {"a": [0, 0, 1], "b": [0, 0, 1, 1], "c": [0, 0, 1, 1]}


def test_an_unfinished_block_without_a_row_is_cut_off_in_all_tracks():
    floored = {id: TENTHS[id][: n // 10] for id, n in LENGTHS.items()}
    fourths = {id: np.arange(-(-n // 4)) for id, n in LENGTHS.items()}
    tracks = {"4": {"values": fourths, "every": 4, "classes": 10}, "t": {"values": floored, "every": "100ms"}}
    corpus = Corpus.from_arrays(FRAMES, labels=WEIGHTS, rate=100, tracks=tracks | {"w": list(WEIGHTS.values())})
    assert corpus.lengths.tolist() == [20, 40, 30]
    assert rows(corpus, "t") == lists(floored)
    assert rows(corpus, "4") == {"a": list(range(5)), "b": list(range(10)), "c": list(range(8))}
    assert (
        rows(corpus, "w")
        == rows(corpus, "labels")
        == {id: WEIGHTS[id][: n // 10 * 10, None].tolist() for id, n in LENGTHS.items()}
    )


def test_the_tolerance_is_inherited_unless_a_track_sets_it():
    uneven = WEIGHTS | {"a": WEIGHTS["a"][:23], "b": np.arange(42) / 4}
    for track, options in [({}, {"length_tolerance": "20ms", "rate": 100}), ({"length_tolerance": 2}, {})]:
        corpus = with_track({"values": uneven} | track, **options)
        assert_holds(corpus, FRAMES | {"a": FRAMES["a"][:23]})
        assert rows(corpus, "t") == {id: WEIGHTS[id][: len(corpus.read(id)), None].tolist() for id in corpus}
    with pytest.raises(DataError, match=r"25 frames but 23 rows. `length_tolerance`"):
        with_track({"values": uneven, "length_tolerance": 1}, length_tolerance=2)


@pytest.mark.parametrize(
    ("track", "message"),
    [
        ({"values": TENTHS}, "'a': it has 25 frames but 3 rows.*give every=10"),
        ({"values": TENTHS, "every": 5}, "25 frames but 3 rows, where every=5 calls for 5.*give every=10"),
        ({"values": {id: FRAMES[id] for id in "abc"}, "every": 3}, "25 frames but 25 rows.*give every=1"),
        ({"values": VECTORS}, "25 frames but 4 rows.*vector for each sequence, give per='sequence'"),
        ({"values": [0, 1, 0], "classes": 2}, "25 frames but 1 row.*give per='sequence'"),
        ({"values": [[0] * 9, [1, 1], [0] * 17], "classes": 2}, "25 frames but 9 rows.*give per='token'"),
        ({"values": TENTHS, "per": "sequence"}, "'a': expected one row.*found 3"),
        ({"values": [[0, 1], 1, 1], "per": "sequence", "classes": 2}, "'a': expected one row.*found 2 rows"),
        ({"values": {id: FRAMES[id] for id in "ac"}}, "'b': it has 40 frames, but is missing from the track"),
        ({"values": FRAMES | {"a": WEIGHTS["a"]}}, "'a': expected width 2 like 'b', found 1"),
        ({"values": [0, 5, 1], "per": "sequence", "classes": 2}, "'b': label 5 at row 0 is out of range"),
        ({"values": [0, np.nan, 1], "per": "sequence", "classes": "auto"}, "'b': label nan"),
        ({"values": {"x": [1]}}, "no id in common"),
        ({"values": ["a b", "c", "d"], "per": "token"}, "'a': expected numbers, found text.*`classes`"),
    ],
)
def test_faults_name_the_track_the_sequence_and_a_remedy(track, message):
    with pytest.raises(DataError, match=f"^track 't': .*{message}"):
        with_track(track)


def test_a_sequence_that_is_faulty_in_one_track_is_skipped_in_all():
    frames = {id: np.full(4, n) for n, id in enumerate("abcde")}
    tracks = {
        "bad id": {"values": [9, 1, 2, 3, 4], "per": "sequence", "classes": 5},
        "lacking": {"values": {id: -frames[id] for id in "acde"}},
        "short": [np.full(4 - (n == 3), 10 + n) for n in range(5)],
        "text": {"values": list("vwxyz"), "per": "token", "classes": list("vwxyz")},
    }
    with pytest.warns(DataWarning, match="left out 3 sequences"):
        corpus = Corpus.from_arrays(frames, labels=range(5), speakers=list("ABCDE"), tracks=tracks, on_error="skip")
    assert {id: re.match("track '(.*?)'", why)[1] for id, why in corpus.skipped.items()} == {
        "a": "bad id",
        "b": "lacking",
        "d": "short",
    }
    assert (corpus.ids, corpus.speakers) == (["c", "e"], ["C", "E"])
    assert [np.ravel(corpus.read("e", name))[0] for name in ("frames", "labels", *tracks)] == [4, 4, 4, -4, 14, 4]


def test_a_gap_in_any_track_splits_all():
    frames, weights, slow = np.arange(12.0), np.arange(12.0), np.array([0, 1, np.nan, 3])
    frames[1] = weights[4] = np.nan
    tracks = {
        "weight": [weights, [1.0]],
        "slow": {"values": [slow, [1]], "every": 3},
        "state": {"values": [[*"aaaabbbbccc", None], ["a"]], "classes": "sorted"},
        "pair": {"values": [range(6), [0]], "every": 2, "classes": 6},
        "vector": {"values": [[1, 2], [np.nan, 2]], "per": "sequence"},
        "text": {"values": ["nan bread", "x"], "per": "token", "classes": "sorted"},
    }
    with pytest.warns(DataWarning, match="1 empty"):
        corpus = Corpus.from_arrays({"u": frames, "v": [0]}, tracks=tracks, missing="split")
    runs = {"u/0": [0], "u/1": [2, 3], "u/2": [5], "u/3": [9, 10]}
    assert rows(corpus, "frames") == rows(corpus, "weight") == {id: [[n] for n in run] for id, run in runs.items()}
    assert list(rows(corpus, "slow").values()) == [[[0]], [[0], [1]], [[1]], [[3]]]
    assert list(rows(corpus, "pair").values()) == [[0], [1], [2], [4, 5]]
    assert [corpus.contents.tracks[name].phases.tolist() for name in ("slow", "pair")] == [[0, 2, 2, 0], [0, 0, 1, 1]]
    assert list(names(corpus, "state").values()) == [["a"], ["a", "a"], ["b"], ["c", "c"]]
    assert (rows(corpus, "vector")["u/3"], names(corpus, "text")["u/3"]) == ([1, 2], ["nan", "bread"])


def test_labels_in_the_long_form_keep_their_rules():
    Path("ali.txt").write_text("a " + "1 " * 24 + "\nb " + "0 " * 40 + "\n")
    write_ark(Path("feats.ark"), FRAMES)
    with pytest.warns(DataWarning, match="1 without labels"):
        corpus = Corpus.open("feats.ark", tracks={"labels": {"files": "ali.txt", "length_tolerance": 1, "classes": 3}})
    assert (rows(corpus, "labels"), corpus.num_classes) == ({"a": [1] * 24, "b": [0] * 40}, 3)
    assert not corpus.contents.labels.is_repeated
    corpus = Corpus.from_arrays(FRAMES, tracks={"labels": {"values": VECTORS, "per": "sequence"}})
    assert corpus.contents.labels.is_repeated
    assert corpus["a"][1].tolist() == [VECTORS["a"].tolist()] * 25
    corpus = Corpus.from_arrays(FRAMES, tracks={"labels": {"values": [1.0, 0.0, 4.0], "classes": "auto"}})
    assert (corpus.num_classes, corpus["c"][1].tolist()) == (5, [4] * 33)
    corpus = Corpus.from_arrays(FRAMES, classes=["x"], tracks={"labels": {"values": list("xyx"), "unknown": "?"}})
    assert (corpus.class_names, rows(corpus, "labels")) == (["x", "?"], {"a": 0, "b": 1, "c": 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"tracks": {name: "feats.ark"}}, "built-in")
            for name in ["frames", "speaker", "sequence", "position", "event", "calendar"]
        ),
        ({"tracks": {"t": {"file": "x"}}}, "tracks.t: unknown option 'file'. Did you mean 'files'"),
        ({"tracks": {"t": {"files": "x", "values": VECTORS}}}, "`files` has no meaning beside `values`"),
        ({"tracks": {"t": {"values": [1, 2, 3]}}}, "expected a mapping by id"),
        ({"tracks": {"t": {"per": "sequence", "every": 2}}}, "`every` has no meaning with per='sequence'"),
        ({"tracks": {"t": {"per": "token", "length_tolerance": 2}}}, "`length_tolerance` has no meaning"),
        ({"tracks": {"t": {"classes": "sorted", "tokens": "words"}}}, "`tokens` has no meaning"),
        ({"tracks": {"t": {"per": "token", "tokens": "characters", "classes": 9}}}, "`tokens` has no meaning"),
        ({"tracks": {"t": {"reserved": ["x"]}}}, "`reserved` has no meaning"),
        ({"tracks": {"t": {"classes": "auto", "unknown": "x"}}}, "`unknown` has no meaning"),
        ({"tracks": {"t": {"classes": 2, "columns": ["x", "y"]}}}, "one array or column"),
        ({"tracks": {"t": {"key": "x"}}}, "track 't': key: 'x' should name an array"),
        ({"tracks": {"t": {"columns": "x"}}}, "track 't': columns: .* should name columns"),
        ({"tracks": {"t": {"every": 0}}}, "tracks.t.every"),
        ({"tracks": {"t": {"every": "1s"}}}, "tracks.t.every: '1s' is a time.*`rate`"),
        ({"tracks": {"t": {"every": "1ms"}}, "rate": 100}, "at least 1 frame, but '1ms' is 0"),
        ({"tracks": {"labels": "x"}, "labels": "y"}, "given both"),
        ({"tracks": {"labels": {"classes": 2}}, "classes": 3}, "given both"),
        ({"tracks": {"labels": {"per": "token", "classes": 2}}}, "another name"),
        ({"rate": 100, "frame_period": 0.01}, "Give one of them"),
        ({"rate": 100, "length_tolerance": "-1s"}, "length_tolerance: expected at least 0"),
        ({"key": ["a", "a"]}, "named twice"),
    ],
)
def test_options_without_a_meaning_are_refused(options, message):
    write_ark(Path("feats.ark"), FRAMES)
    with pytest.raises(ConfigError, match=message):
        Corpus.open("feats.ark", **options)


def test_the_rate_is_never_assumed():
    Path("feats.ark").write_text(text_ark(FRAMES))
    assert [Corpus.open("feats.ark", **given).rate for given in ({}, {"rate": 50}, {"frame_period": 0.25})] == [
        None,
        50,
        4,
    ]
    Path("a.htk").write_bytes(htk_bytes(FRAMES["a"], period=200_000))
    Path("b.htk").write_bytes(htk_bytes(FRAMES["b"], period=100_000))
    assert [Corpus.open(files).rate for files in ("a.htk", "*.htk")] == [50, None]
    assert Corpus.open("a.htk", rate=8).subset(stop=3).rate == 8


def test_the_rate_places_timed_labels_and_counts_label_trim():
    np.save("u.npy", np.zeros(8))
    Path("u.lab").write_text("0 0.75 a\n0.75 2 b\n")
    assert Corpus.open("u.npy", labels="u.lab", classes="sorted", rate=4)["u"][1].tolist() == [0] * 3 + [1] * 5
    corpus = Corpus.from_arrays([np.zeros(3)], labels=[range(6)], rate=4, label_trim=("500ms", 1))
    assert corpus["0"][1].tolist() == [2, 3, 4]
