import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of
from tests.support.kaldi import write_ark

FRAMES = {f"u{n}": 100 * n + np.arange(10 + n) for n in range(10)}
LABELS = {id: (frames // 100 + frames % 2).tolist() for id, frames in FRAMES.items()}
CORPUS = Corpus.from_arrays(FRAMES, labels=LABELS, speakers=[f"s{n % 5}" for n in range(10)])


def test_subsets_keep_order_labels_and_classes():
    part = CORPUS.subset(ids=["u3", "u1"])
    assert_holds(part, {id: FRAMES[id] for id in ("u1", "u3")})
    assert (labels_of(part)["u3"], part.speakers, part.num_classes) == (LABELS["u3"], ["s1", "s3"], 11)
    assert CORPUS.subset(speakers="s2").ids == ["u2", "u7"]
    assert CORPUS.subset(ids=["u1", "u2"], speakers=["s2"]).ids == ["u2"]


@pytest.mark.parametrize(
    ("by", "fraction", "held"), [("sequence", 0.3, 3), ("sequence", 0.01, 1), ("speaker", 0.4, 4), ("speaker", 0.99, 8)]
)
def test_splits_share_nothing_and_lose_nothing(by, fraction, held):
    rest, held_out = CORPUS.split(fraction, by=by)
    assert (sorted(rest.ids + held_out.ids), len(held_out)) == (CORPUS.ids, held)
    assert labels_of(rest) | labels_of(held_out) == LABELS
    assert rest.num_classes == held_out.num_classes == 11
    assert by != "speaker" or not set(rest.speakers) & set(held_out.speakers)


def test_a_split_depends_on_the_seed_and_not_on_the_order():
    backwards = Corpus.from_arrays(dict(reversed(FRAMES.items())))
    assert CORPUS.split(0.3)[1].ids == backwards.split(0.3)[1].ids[::-1] == ["u3", "u5", "u6"]
    assert CORPUS.split(0.3, seed=1)[1].ids != CORPUS.split(0.3)[1].ids


def test_a_split_by_time_holds_out_each_end():
    rest, held_out = CORPUS.split(0.2, by="time")
    cuts = {id: len(frames) - round(len(frames) / 5) for id, frames in FRAMES.items()}
    assert_holds(rest, {id: FRAMES[id][:cut] for id, cut in cuts.items()})
    assert_holds(held_out, {id: FRAMES[id][cut:] for id, cut in cuts.items()})
    assert labels_of(held_out) == {id: LABELS[id][cut:] for id, cut in cuts.items()}
    assert_holds(held_out.split(0.5, by="time")[1].subset(ids=["u0"]), {"u0": [9]})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: CORPUS.subset(ids=["u10"]), DataError, "no id 'u10'"),
        (lambda: CORPUS.subset(speakers=["s9"]), DataError, "no speaker 's9'"),
        (lambda: CORPUS.subset(ids=[]), DataError, "empty"),
        (lambda: CORPUS.subset(), ConfigError, "needs"),
        (lambda: CORPUS.split(1), ConfigError, "between 0 and 1"),
        (lambda: CORPUS.split(0.5, by="frame"), ConfigError, "'time'"),
        (lambda: CORPUS.subset(ids=["u1"]).split(0.5), ConfigError, "1 sequence in two"),
        (lambda: Corpus.from_arrays(FRAMES).split(0.5, by="speaker"), ConfigError, "no speakers"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("start", [0, 4, 12, -3, -15])
@pytest.mark.parametrize("stop", [None, 17, 100, -1])
def test_a_subset_slices_as_python_does_and_tracks_stay_with_their_frames(start, stop):
    thirds = {"values": {id: frames[::3] for id, frames in FRAMES.items()}, "every": 3}
    tracks = {"floats": thirds, "ids": thirds | {"classes": "auto"}}
    part = Corpus.from_arrays(FRAMES, labels=LABELS, tracks=tracks).subset(start=start, stop=stop)
    expected = {id: frames[start:stop] for id, frames in FRAMES.items() if len(frames[start:stop])}
    assert {id: part.read(id)[:, 0].tolist() for id in part} == {id: x.tolist() for id, x in expected.items()}
    assert labels_of(part) == {id: LABELS[id][start:stop] for id in expected}
    for name in tracks:
        for (id, frames), phase in zip(expected.items(), part.contents.tracks[name].phases, strict=True):
            covering = part.read(id, name).ravel()[(np.arange(len(frames)) + phase) // 3]
            assert covering.tolist() == (frames - frames % 100 % 3).tolist()


def test_lengths_filter_after_the_slice_and_may_be_times():
    assert CORPUS.subset(min_length=12, max_length=14).ids == ["u2", "u3", "u4"]
    timed = Corpus.from_arrays(FRAMES, rate=4)
    assert_holds(timed.subset(start="2s", stop="-250ms", max_length="0.5s"), {"u0": [8], "u1": [108, 109]})
    with pytest.raises(ConfigError, match="stop: '2s' is a time"):
        CORPUS.subset(stop="2s")
    with pytest.raises(ConfigError, match="start"):
        CORPUS.subset(start=0.5)
    with pytest.raises(DataError, match=r"min_length=20 .* 10 to 19 frames"):
        CORPUS.subset(min_length=20)


def held_out_groups(corpus):
    """Each that some seed holds out alone."""
    return {tuple(corpus.split(0.01, by="recording", seed=seed)[1].ids) for seed in range(60)}


def test_a_split_by_recording_keeps_segments_copies_and_runs_together(here):
    (here / "data").mkdir()
    frames = {id: np.ones((3, 1), np.float32) for id in ("a1", "a2", "b1", "sp-a1", "sp-a3", "rec-b")}
    frames["a2"][1] = frames["rec-b"][1] = np.nan
    places = write_ark(here / "data/raw.ark", frames)
    (here / "data/feats.scp").write_text("".join(f"{id} {place}\n" for id, place in places.items()))
    recordings = {"a1": "rec-a", "a2": "rec-a", "b1": "rec-b", "sp-a1": "sp-rec-a", "sp-a3": "sp-rec-a"}
    (here / "data/segments").write_text("".join(f"{id} {name} 0 1\n" for id, name in recordings.items()))
    (here / "data/utt2uniq").write_text("sp-a1 a1\na1 a1\n")
    for path in ("data", "data/feats.scp"):
        corpus = Corpus.open(path, missing="split")
        assert held_out_groups(corpus) == {("a1", "a2/0", "a2/1", "sp-a1", "sp-a3"), ("b1",), ("rec-b/0", "rec-b/1")}
        assert str(here / "data/segments") in corpus.contents.paths
    (here / "data/segments").write_text("a1\n")
    corpus = Corpus.open("data", missing="split")
    with pytest.raises(DataError, match="segments, line 1: expected an id and its recording"):
        corpus.split(0.5, by="recording")


def test_ranges_of_one_matrix_are_one_recording_but_sequences_end_to_end_are_not(here):
    places = write_ark(here / "raw.ark", {name: np.ones((9, 2), np.float32) for name in "xy"})
    (here / "cut.scp").write_text("p {x}[0:2]\nq {y}[0:4]\nr {x}[3:8]\ns {y}\n".format(**places))
    assert held_out_groups(Corpus.open("cut.scp")) == {("p", "r"), ("q", "s")}
    np.savez("all.npz", frames=np.ones((5, 2)), lengths=[2, 3])
    assert held_out_groups(Corpus.open("all.npz")) == {("0",), ("1",)}


def test_a_subset_takes_names_as_an_hdf5_file_lists_them():
    ids = ["data/demo_0", "data/demo_1", "data/demo_10", "pump/a", "valve/a", "b", "pump/b"]
    corpus = Corpus.from_arrays(dict.fromkeys(ids, np.zeros(2)), speakers=["x"] * 6 + ["y"])
    assert corpus.subset(ids=np.array([b"demo_1", b"data/demo_0"])).ids == ["data/demo_0", "data/demo_1"]
    assert corpus.subset(ids=b"b").ids == ["b"]
    assert corpus.subset(speakers=[b"y"]).ids == ["pump/b"]
    with pytest.raises(DataError, match="'a' may be any of 'pump/a', 'valve/a'"):
        corpus.subset(ids=["a"])


def test_a_split_that_divides_a_recording_warns(here):
    places = write_ark(here / "raw.ark", {id: np.ones((3, 1), np.float32) for id in ("a", "b", "noisy-a", "noisy-b")})
    (here / "feats.scp").write_text("".join(f"{id} {place}\n" for id, place in places.items()))
    (here / "utt2spk").write_text("".join(f"{id} {id[-1]}\n" for id in places))
    (here / "utt2uniq").write_text("noisy-a a\nnoisy-b b\n")
    corpus = Corpus.open(here)
    with pytest.warns(DataWarning, match="holds out 1 sequence whose recording is also.*by='recording'"):
        corpus.split(0.25)
    with pytest.warns(DataWarning, match="by='recording'"):
        Corpus.open(here, split={"fraction": 0.25})
    assert len(corpus.split(0.25, by="speaker")[1]) == 2
    (here / "utt2uniq").write_text("a\n")
    with pytest.warns(DataWarning, match="can't tell whether.*utt2uniq, line 1"):
        assert len(corpus.split(0.25)[1]) == 1
    with pytest.warns(DataWarning, match="'0/.' and '0/.' are copies or parts of one. by='time'"):
        Corpus.from_arrays([[1, np.nan, 2]], missing="split").split(0.5)
