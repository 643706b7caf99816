"""The layouts that HDF5 and npz share."""

import h5py
import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of, named_sequences

FRAMES = named_sequences()
LABELS = {id: [number] * len(frames) for number, (id, frames) in enumerate(FRAMES.items())}
PACKED = {"frames": np.concatenate(list(FRAMES.values())), "labels": np.concatenate(list(LABELS.values()))}
IDS = np.array([b"a", b"b", b"c"])


@pytest.fixture(params=["npz", "hdf5"])
def write(request, here):
    def write(name, arrays):
        if request.param == "npz":
            with open(name, "wb") as file:
                np.savez(file, **arrays)
        else:
            with h5py.File(name, "w") as file:
                file.update(arrays)
        return name

    return write


def paths(frames, labels):
    return {frames.format(id): FRAMES[id] for id in FRAMES} | {labels.format(id): LABELS[id] for id in FRAMES}


def test_an_array_a_sequence(write):
    corpus = Corpus.open(write("frames", FRAMES), labels=write("labels", LABELS))
    assert_holds(corpus, FRAMES)
    assert labels_of(corpus) == LABELS


@pytest.mark.parametrize("names", ["x", "xyz", ["arr_0", "arr_1"], ["s1/u1", "s1/u2", "s2/u3"], ["solo"]])
def test_names_that_only_look_like_keys(write, names):
    arrays = dict(zip(names, FRAMES.values(), strict=False))
    assert_holds(Corpus.open(write("file", arrays)), {"file": FRAMES["a"]} if names == "x" else arrays)


@pytest.mark.parametrize(
    ("arrays", "keys"),
    [
        (paths("{}/feats", "{}/ali"), {}),
        (paths("{}/signal", "{}/stage"), {"key": "signal", "label_key": "stage"}),
        (paths("features/{}", "labels/{}"), {}),
        (paths("train/mel/{}", "train/phone/{}"), {"key": "/train/mel", "label_key": "train/phone/"}),
        (PACKED | {"lengths": [9, 30, 4], "ids": IDS}, {}),
        (PACKED | {"offsets": [0, 9, 39, 43], "ids": IDS}, {}),
        (PACKED | {"offsets": [0, 9, 39], "ids": IDS}, {}),
        (PACKED | {"lengths": [9, 30, 4], "ids": IDS, "labels": [0, 1, 2]}, {}),
        ({f"dev/{name}": array for name, array in (PACKED | {"lengths": [9, 30, 4], "ids": IDS}).items()}, {}),
    ],
)
def test_frames_and_labels_in_one_file(write, arrays, keys):
    corpus = Corpus.open(write("file", arrays), labels="file", **keys)
    assert_holds(corpus, FRAMES)
    assert labels_of(corpus) == LABELS


@pytest.mark.parametrize(("name", "keys"), [("X", {}), ("mfcc", {"key": "mfcc"})])
def test_a_file_a_sequence(write, name, keys):
    for id in FRAMES:
        write(f"{id}.data", {name: FRAMES[id], "y": LABELS[id], "rate": 100})
    corpus = Corpus.open("*.data", labels="*.data", **keys)
    assert_holds(corpus, FRAMES)
    assert labels_of(corpus) == LABELS


def test_files_whose_only_array_has_the_same_name(write):
    assert_holds(Corpus.open([write(id, {"mfcc": FRAMES[id]}) for id in FRAMES]), FRAMES)


def test_packed_ids_default_to_numbers_and_bytes_match_text(write, here):
    assert Corpus.open(write("bare", {"mel": PACKED["frames"], "lengths": [40, 3]})).ids == ["0", "1"]
    (here / "classes").write_text("c 1\na 0\nb 0\n")
    corpus = Corpus.open(write("file", PACKED | {"lengths": [9, 30, 4], "ids": IDS}), labels="classes")
    assert labels_of(corpus)["c"] == [1] * 4


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (FRAMES, {"labels": "file"}, "the frames themselves.*label_key"),
        (paths("{}/signal", "{}/stage"), {}, "can't tell which arrays are the frames.*`key`"),
        (paths("{}/signal", "{}/stage"), {"key": "signl"}, "Did you mean 'signal'"),
        (PACKED | {"lengths": [9, 30]}, {}, "43 rows.* to 39"),
        (PACKED | {"offsets": [0, 39, 9, 43]}, {}, "out of order"),
        (PACKED | {"lengths": [50, -7]}, {}, "whole numbers"),
        (PACKED | {"lengths": [40, 3], "ids": IDS}, {}, "2 sequences, but 3 ids"),
        ({"left": np.ones(4), "right": np.ones(4), "lengths": [1, 3]}, {}, "can't tell which arrays"),
        ({}, {}, "holds no arrays"),
    ],
)
def test_what_can_not_be_made_out(write, arrays, options, message):
    with pytest.raises(DataError, match=message):
        Corpus.open(write("file", arrays), **options)


@pytest.mark.parametrize("names", [("features", "seq_lens"), ("mel", "Length"), ("data/features", "utt_lengths")])
def test_other_names_for_a_packed_index(write, names):
    arrays = {names[0]: PACKED["frames"], names[1]: [9, 30, 4], "utterance_ids": IDS}
    assert_holds(Corpus.open(write("file", arrays), key=names[0] if "/" in names[0] else None), FRAMES)


def test_packed_shards_get_ids_of_their_own(write):
    shards = [write(name, {"mel": PACKED["frames"], "lengths": [40, 3]}) for name in "pq"]
    assert Corpus.open(shards).ids == ["p/0", "p/1", "q/0", "q/1"]


@pytest.mark.parametrize(
    ("arrays", "ids"),
    [
        ({"signal": np.ones(4), "labels": [0, 1, 1, 0], "rate": 100, "offset": 0.5, "length": 4}, ["file"]),
        ({"features": np.ones(4), "mask": np.ones(4), "labels": [0, 1, 1, 0], "times": np.ones(4)}, ["file"]),
        ({f"data/{id}/{name}": [0, 1, 1, 0] for id in "uv" for name in ("feats", "labels")}, ["data/u", "data/v"]),
    ],
)
def test_labels_and_metadata_are_never_frames(write, arrays, ids):
    assert labels_of(Corpus.open(write("file", arrays), labels="file")) == {id: [0, 1, 1, 0] for id in ids}


def test_a_group_without_the_frames_is_a_fault(write):
    arrays = {"u/f": [1], "u/l": [0], "v/g": [1], "v/l": [0], "meta/version": [1]}
    with pytest.raises(DataError, match="'v': its group has no array 'f'"):
        Corpus.open(write("file", arrays), key="f")


SIGNAL, STAGES = np.linspace(0, 1, 6), np.array([0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize(
    "arrays",
    [
        {"ecg": SIGNAL, "beat": STAGES},
        {"ecg": SIGNAL[:, None], "beat": STAGES[:2]},
        {"adc": STAGES.astype(np.int16), "stage": STAGES[:2]},
        {"arr_0": SIGNAL, "arr_1": SIGNAL},
        {"ch1": SIGNAL, "ch2": SIGNAL},
        {"flow": SIGNAL, "time": SIGNAL, "rate": [100.0]},
        {"noisy": FRAMES["a"], "clean": FRAMES["a"]},
        {"night/eeg": SIGNAL, "night/stage": STAGES},
        {f"{name}{number}": values for number in range(20) for name, values in (("eeg", SIGNAL), ("stage", STAGES))},
    ],
)
def test_arrays_that_may_be_parts_of_one_recording(write, arrays):
    with pytest.warns(DataWarning, match="each as a sequence.*`key`"):
        assert len(Corpus.open(write("file", arrays))) == len(arrays)
    assert len(Corpus.open("file", key="/")) == len(arrays)


def test_sequences_that_only_share_their_length(write):
    assert len(Corpus.open(write("numbered", {"trial1": SIGNAL, "trial2": SIGNAL.astype(np.float32)}))) == 2
    assert len(Corpus.open(write("named", {"sit": SIGNAL, "run": SIGNAL}), labels={"sit": 0, "run": 1})) == 2


def test_a_key_that_names_a_group_of_each_sequence_is_shown_its_arrays(tmp_path):
    path = tmp_path / "demos.npz"
    np.savez(path, **{f"data/demo_{n}/{name}": np.ones((3, 2)) for n in (0, 1) for name in ("obs/a", "obs/b", "act")})
    with pytest.raises(DataError, match=r"'obs' is a group .* holds 'obs/a', 'obs/b'\. .*key=\['obs/a', 'obs/b'\]"):
        Corpus.open(path, key="obs")
    assert Corpus.open(path, key=["obs/a", "obs/b"])["data/demo_1"][0].shape == (3, 4)
