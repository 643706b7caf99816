import json

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning, Loader, Statistics
from tests.support.helpers import assert_identical, host, random_sequences

LENGTHS = [20, 7, 33]
RANGE, GLOBAL = {"normalize": {"range": [-1, 1]}}, {"normalize": "global"}
TRANSFORMS = {"action": [RANGE], "slow": [{"deltas": 1}, GLOBAL], "goal": [GLOBAL], "labels": [GLOBAL]}


def robot(seed=0, on_error="raise", **changed):
    tracks = {
        "action": random_sequences(LENGTHS, 2, seed + 1),
        "slow": {"values": random_sequences([4, 2, 7], 3, seed + 2), "every": 5},
        "goal": {"values": random_sequences([1, 1, 1], 4, seed + 3), "per": "sequence"},
        "task": {"values": ["lift", "push", "lift"], "per": "sequence", "classes": "sorted"},
    }
    tracks = {name: track for name, track in (tracks | changed).items() if track is not None}
    labels = random_sequences(LENGTHS, 2, seed + 4)
    return Corpus.from_arrays(random_sequences(LENGTHS, 3, seed), labels=labels, tracks=tracks, on_error=on_error)


def rows(store, track):
    return host(store.data.rows.arrays()[track])


def raw(corpus, track):
    return np.vstack([corpus.read(id, track) for id in corpus])


def test_each_track_has_its_own_transforms(backend):
    corpus = robot()
    store = corpus.load(device=backend, transforms=TRANSFORMS)
    assert (store.transforms, list(store.track_transforms), list(store.stats)) == (
        (),
        list(TRANSFORMS),
        ["labels", "action", "slow", "goal"],
    )
    assert (store.tracks["slow"].dim, store.tracks["slow"].every, corpus.tracks["slow"].dim) == (6, 5, 3)
    assert list(store.tracks) == list(corpus.tracks)
    assert_identical(rows(store, "frames"), raw(corpus, "frames"))
    for track, transforms in TRANSFORMS.items():
        alone = Corpus.from_arrays([np.atleast_2d(corpus.read(id, track)) for id in corpus])
        assert_identical(rows(store, track), rows(alone.load(device=backend, transforms=transforms), "frames"))
    np.testing.assert_allclose(store.denormalize(rows(store, "action"), "action"), raw(corpus, "action"), atol=1e-6)
    np.testing.assert_allclose(store.stats["goal"].mean, raw(corpus, "goal").mean(0), atol=1e-6)
    with pytest.raises(ConfigError, match="no statistics for the track 'frames'"):
        _ = store.stats.mean


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ({"actoin": [GLOBAL]}, "no track 'actoin'.*Did you mean 'action'"),
        ({"task": [GLOBAL]}, "'task' holds classes"),
        ({"goal": [{"deltas": 1}]}, "'goal' has one row for each sequence"),
        ({"action": GLOBAL}, "expected a list"),
        ({"action": [{"deltas": 0}]}, r"^transforms\.action\.0\.deltas\.order: expected [^;]*$"),
    ],
)
def test_wrong_transforms(transforms, message):
    with pytest.raises(ConfigError, match=message):
        robot().load(device="cpu", transforms=transforms)


def test_statistics_of_every_track_are_saved_and_inherited(here, device):
    train, test = robot().load(device=device, transforms=TRANSFORMS), robot(10)
    train.stats.save("stats")
    given = {
        track: [*steps[:-1], {"normalize": {"stats": "stats", "range": [-1, 1] if track == "action" else None}}]
        for track, steps in TRANSFORMS.items()
    }
    like, saved = test.load(device=device, like=train), test.load(device=device, transforms=given)
    for track in TRANSFORMS:
        assert_identical(rows(saved, track), rows(like, track))
    goals = raw(train.corpus, "goal")
    np.testing.assert_allclose(rows(like, "goal"), (raw(test, "goal") - goals.mean(0)) / goals.std(0), 1e-5)
    assert Statistics.load("stats")["action"].max.tolist() == raw(train.corpus, "action").max(0).tolist()
    assert "action" not in robot(action=None).load(device=device, like=train).stats


def test_a_track_takes_another_s_statistics_only_by_name():
    stats = robot().load(device="cpu", transforms=[GLOBAL]).stats
    with pytest.raises(ConfigError, match="no statistics for the track 'slow', only for 'frames'"):
        robot().load(transforms={"slow": [{"normalize": {"stats": stats}}]})
    store = robot().load(device="cpu", transforms={"slow": [{"normalize": {"stats": stats["frames"]}}]})
    np.testing.assert_allclose(rows(store, "slow"), (raw(robot(), "slow") - stats.mean) / stats.std, 1e-5)


def test_yaml_finds_a_track_s_statistics_beside_it(tmp_path):
    np.savez(tmp_path / "a.npz", state=[[1.0], [2.0]], action=[[10.0], [30.0]])
    other = Corpus.from_arrays([[0, 0]], tracks={"action": [[0.0, 20.0]]})
    other.load(device="cpu", transforms={"action": [GLOBAL]}).stats.save(tmp_path / "stats")
    (tmp_path / "job.yaml").write_text(
        "corpus: {frames: a.npz, key: state, tracks: {action: {key: action}}}\n"
        "store: {device: cpu, transforms: {frames: , action: [{normalize: {stats: stats}}]}}"
    )
    assert rows(Loader.from_yaml(tmp_path / "job.yaml").store, "action").tolist() == [[0], [2]]


def spoken(*texts, on_error="raise", **options):
    track = {"values": list(texts), "per": "token", "classes": "sorted", **options}
    return Corpus.from_arrays([[1]] * len(texts), tracks={"text": track}, on_error=on_error)


def test_tokens_get_the_ids_of_the_training_set(device):
    train = spoken("a b", "d", reserved=["<blank>"], unknown="<unk>").load(device=device)
    test = spoken("d c", "b").load(device=device, like=train)
    names = test.tracks["text"].class_names
    assert names == train.tracks["text"].class_names
    assert [names[id] for id in rows(test, "text").ravel()] == ["d", "<unk>", "b"]
    assert spoken("z").load(device=device, like=test).corpus.read("0", "text").tolist() == [names.index("<unk>")]


def test_a_token_that_the_training_set_lacks():
    train = spoken("a b", "d").load(device="cpu")
    with pytest.raises(DataError, match=r"track 'text': .*sequence '0': 'c' at row 1 is no class"):
        spoken("d c", "b").load(like=train)
    with pytest.warns(DataWarning, match="'c' at row 1"):
        test = spoken("d c", "b", on_error="skip").load(device="cpu", like=train)
    assert (test.corpus.ids, rows(test, "text").ravel().tolist()) == (["1"], [1])


def test_tracks_that_are_not_like_the_training_set():
    with pytest.raises(DataError, match="'action' are 2 floats, but this corpus's are 3 floats"):
        robot(action=random_sequences(LENGTHS, 3)).load(like=robot().load(device="cpu"))


@pytest.mark.parametrize(("value", "problem"), [(np.nan, "expected finite values, found NaN"), (1e6, "1e.06")])
def test_faults_name_the_track(backend, value, problem):
    values = random_sequences([4, 2, 7])
    values[2][5, 1] = value
    slow = {"values": values, "every": 5}
    with pytest.raises(DataError, match=f"track 'slow': .*sequence '2': {problem} at row 5, column 1"):
        robot(slow=slow).load(device=backend, dtype="float16")
    with pytest.warns(DataWarning, match="track 'slow'"):
        store = robot(slow=slow, on_error="skip").load(device=backend, dtype="float16", transforms={"action": [RANGE]})
    assert store.stats["action"].min.tolist() == raw(robot(), "action")[:27].min(0).tolist()


def test_a_changed_file_names_the_track(here):
    np.save("a.npy", np.ones((4, 2), np.float32))
    (here / "other").mkdir()
    np.save("other/a.npy", np.ones((4, 2), np.float32))
    corpus = Corpus.open("a.npy", tracks={"clean": "other/a.npy"})
    np.save("other/a.npy", np.ones((1, 2), np.float32))
    with pytest.raises(DataError, match=r"track 'clean'.*changed"):
        corpus.load(device="cpu")


def test_a_state_knows_a_track_s_statistics():
    def loader(seed):
        stats = robot(seed).load(device="cpu", transforms={"action": [RANGE]}).stats
        given = [{"normalize": {"stats": stats, "range": [-1, 1]}}]
        return Loader(robot().load(device="cpu", transforms={"action": given}))

    loader(1).load_state_dict(loader(1).state_dict())
    with pytest.raises(ConfigError, match="in the track 'action', the normalisations have other statistics"):
        loader(2).load_state_dict(loader(1).state_dict())


def test_a_state_compares_the_tracks_that_both_sides_have():
    def loader(corpus, **transforms):
        return Loader(corpus.load(device="cpu", transforms=transforms))

    state = json.loads(json.dumps(loader(robot(), action=[RANGE]).state_dict()))
    loader(robot(action=None, extra=random_sequences(LENGTHS))).load_state_dict(state)
    other_task = {"values": ["push", "push", "lift"], "per": "sequence", "classes": "sorted"}
    for other, message in [
        (
            loader(robot(action=random_sequences(LENGTHS, 2, 9)), action=[RANGE]),
            "'action', the corpus has other values",
        ),
        (loader(robot(task=other_task), action=[RANGE]), "'task', the corpus has other values"),
        (loader(robot(), action=[GLOBAL]), "'action', transforms was"),
        (loader(robot(), action=[RANGE], labels=[GLOBAL]), "'labels', transforms was"),
    ]:
        with pytest.raises(ConfigError, match=message):
            other.load_state_dict(state)


def test_like_refuses_columns_in_another_order(here):
    (here / "train.csv").write_text("p,q\n1,100\n2,200\n")
    (here / "test.csv").write_text("q,p\n100,1\n200,2\n")
    train = Corpus.open("train.csv", columns="p", tracks={"y": "train.csv"}).load(device="cpu")
    with pytest.raises(DataError, match="track 'y' has the columns 'q', 'p', but the `like` store has 'p', 'q'"):
        Corpus.open("test.csv", columns="p", tracks={"y": "test.csv"}).load(device="cpu", like=train)
