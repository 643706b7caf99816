import h5py
import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of

STEPS = np.arange(10)
FRAMES = np.arange(30, dtype="f4").reshape(10, 3)
ARRAYS = {"observations": FRAMES, "terminals": STEPS == 3, "timeouts": (STEPS == 6).astype("f4")}
EPISODES = {"0": FRAMES[:4], "1": FRAMES[4:7], "2": FRAMES[7:]}
ENDS = ["terminals", "timeouts"]


def write(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize("key", [None, "observations"])
def test_flags_cut_or_are_warned_of(here, key):
    write("run.h5", ARRAYS)
    with pytest.warns(DataWarning, match=r"run.h5.*ends=\['terminals', 'timeouts'\]"):
        assert_holds(Corpus.open("run.h5", key=key), {"run": FRAMES})
    assert_holds(Corpus.open("run.h5", key=key, ends=ENDS), EPISODES)
    assert_holds(Corpus.open("run.h5", key=key, ends=[]), {"run": FRAMES})


def test_flags_that_only_trail_a_sequence_are_no_doubt(here):
    write("demos.h5", {"a/obs/x": FRAMES, "a/dones": STEPS > 7, "b/obs/x": FRAMES, "b/dones": STEPS > 8})
    assert Corpus.open("demos.h5", key="obs/x").ids == ["a", "b"]


def test_groups_and_lists_of_keys(here):
    write(
        "runs.h5", {"a/x": FRAMES, "a/z": STEPS, "a/end": STEPS == 3, "b/x": FRAMES, "b/z": STEPS, "b/end": STEPS > 8}
    )
    both = np.column_stack([FRAMES, STEPS])
    assert_holds(Corpus.open("runs.h5", key=["x", "z"], ends="end"), {"a/0": both[:4], "a/1": both[4:], "b": both})


@pytest.mark.parametrize(
    ("y", "expected"),
    [(STEPS, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]), ([5, 6, 7], [5, 5, 5, 5, 6, 6, 6, 7, 7, 7]), ([2], [2] * 10)],
)
@pytest.mark.parametrize("source", ["run.npz", "run.txt", "mapping"])
def test_labels_are_cut_alike(here, y, expected, source):
    np.savez("run.npz", **ARRAYS, y=y)
    np.savetxt("run.txt", y, "%d")
    labels = {"run.npz": {"labels": source, "label_key": "y"}, "mapping": {"labels": {"run": y}}}
    corpus = Corpus.open("run.npz", key="observations", ends=ENDS, **labels.get(source, {"labels": source}))
    assert labels_of(corpus) == {"0": expected[:4], "1": expected[4:7], "2": expected[7:]}


def test_tracks_are_cut_alike(here):
    write("run.h5", ARRAYS | {"actions": -FRAMES})
    np.save("other.npy", 2 * FRAMES)
    tracks = {"a": {"key": "actions"}, "b": "other.npy", "c": {"values": {"run": 3 * FRAMES}}}
    corpus = Corpus.open("run.h5", key="observations", ends=ENDS, tracks=tracks)
    for name, factor in {"a": -1, "b": 2, "c": 3}.items():
        np.testing.assert_array_equal(corpus.read("1", name), factor * EPISODES["1"])


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("True", "False"), ("1.0", "0.0")])
def test_a_column_of_a_table(here, yes, no):
    rows = [("p", 1, no, 0), ("q", 7, no, 2), ("p", 2, yes, 0), ("p", 3, no, 1), ("q", 8, yes, 2)]
    (here / "t.csv").write_text("run,x,done,y\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    corpus = Corpus.open("t.csv", id_column="run", label_column="y", ends="done")
    assert_holds(corpus, {"p/0": [1, 2], "p/1": [3], "q": [7, 8]})
    assert labels_of(corpus) == {"p/0": [0, 0], "p/1": [1], "q": [2, 2]}


def test_times_may_jump_between_episodes_but_not_restart(here):
    (here / "t.csv").write_text("t,x,done\n0,1,0\n1,2,1\n50,3,0\n51,4,0\n")
    assert_holds(Corpus.open("t.csv", time_column="t", ends="done"), {"0": [1, 2], "1": [3, 4]})
    (here / "u.csv").write_text("t,x,done\n0,1,0\n1,2,1\n0,3,0\n1,4,0\n")
    with pytest.raises(DataError, match="would mix the episodes"):
        Corpus.open("u.csv", time_column="t", ends="done", time_gaps="ignore")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"end": STEPS}, "expected true, false, 1 or 0 in 'end' for `ends`, found '2' at row 2"),
        ({"end": STEPS[:9] == 3}, "10 frames, but 'end' for `ends` has 9 rows"),
        ({"ent": STEPS == 3}, "nothing named 'end' for `ends`"),
    ],
)
def test_faulty_flags(here, flags, message):
    write("run.h5", {"x": FRAMES, **flags})
    with pytest.raises(DataError, match=message):
        Corpus.open("run.h5", key="x", ends="end")


def test_a_file_that_has_no_names(here):
    np.save("run.npy", STEPS == 3)
    with pytest.raises(ConfigError, match="ends: 'end' should name"):
        Corpus.open("run.npy", ends="end")


@pytest.mark.parametrize(("key", "index"), [("state", "episode_ends"), ("data/state", "meta/episode_ends")])
def test_episode_ends_is_an_index(here, key, index):
    write("run.h5", {key: FRAMES, index: [4, 7, 10]})
    assert_holds(Corpus.open("run.h5", key=key), EPISODES)
    write("short.h5", {key: FRAMES, index: [4, 7]})
    with pytest.raises(DataError, match=r"10 rows.*from 0 to 7"):
        Corpus.open("short.h5", key=key)


def test_with_a_time_axis_and_a_scale(here):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=FRAMES.T.astype("i2"), compression="gzip").attrs["scale_factor"] = 2
        file.update(ARRAYS)
    corpus = Corpus.open("x.h5", key="x", time_axis=1, ends=ENDS)
    assert_holds(corpus, {id: 2 * frames for id, frames in EPISODES.items()})


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("True", "False")])
def test_an_unused_column_of_flags_is_warned_of(here, yes, no):
    (here / "t.csv").write_text(f"run,x,done\np,1,{no}\np,2,{yes}\nq,3,{no}\nq,4,{yes}\n")
    with pytest.warns(DataWarning, match=r"t.csv.*ends=\['done'\]"):
        assert_holds(Corpus.open("t.csv", columns=["x"]), {"t": [1, 2, 3, 4]})
    assert Corpus.open("t.csv", columns=["x"], ends=[]).ids == ["t"]
    assert Corpus.open("t.csv", columns=["x"], id_column="run").ids == ["p", "q"]
    assert Corpus.open("t.csv", columns=["x"], label_column="done", classes="sorted").num_classes == 2
