import pickle

import h5py
import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of
from tests.support.writers import htk_bytes, write_matlab

TRIALS = np.arange(3 * 2 * 5, dtype="f4").reshape(3, 2, 5)


def save_hdf5(values, attributes=(), **storage):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=values, **storage).attrs.update(attributes)


WRITERS = {
    "npy": lambda values: np.save("x.npy", np.ascontiguousarray(values)),
    "npy in Fortran's order": lambda values: np.save("x.npy", np.asfortranarray(values)),
    "npz": lambda values: np.savez("x.npz", x=np.ascontiguousarray(values)),
    "npz in Fortran's order": lambda values: np.savez("x.npz", x=np.asfortranarray(values)),
    "HDF5": save_hdf5,
    "compressed HDF5": lambda values: save_hdf5(values, compression="gzip"),
    "scaled HDF5": lambda values: save_hdf5((2 * values).astype("i2"), {"scale_factor": 0.5}),
    "MATLAB": lambda values: write_matlab("x.mat", {"x": values}),
    "compressed MATLAB": lambda values: write_matlab("x.mat", {"x": values}, compression="gzip"),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("values", "time_axis", "expected"),
    [
        (TRIALS[1], 1, {"x": TRIALS[1].T}),
        (TRIALS, 1, {str(number): trial for number, trial in enumerate(TRIALS)}),
        (TRIALS, 2, {str(number): trial.T for number, trial in enumerate(TRIALS)}),
        (TRIALS[:1], 2, {"0": TRIALS[0].T}),
        (TRIALS[:, :1], 2, {str(number): trial[:1].T for number, trial in enumerate(TRIALS)}),
    ],
)
def test_every_storage(here, writer, values, time_axis, expected):
    WRITERS[writer](values)
    corpus = pickle.loads(pickle.dumps(Corpus.open(next(here.iterdir()), time_axis=time_axis)))
    assert_holds(corpus, expected)
    assert_holds(corpus.subset(start=1), {id: frames[1:] for id, frames in expected.items()})


def test_a_wide_array_is_warned_of(here):
    np.save("eeg.npy", np.zeros((32, 30000), "i1"))
    with pytest.warns(DataWarning, match=r"eeg.npy.*\(32, 30000\).*time_axis=1"):
        Corpus.open("eeg.npy")
    assert Corpus.open("eeg.npy", time_axis=1)["eeg"][0].shape == (30000, 32)
    assert Corpus.open("eeg.npy", time_axis=0)["eeg"][0].shape == (32, 30000)


def test_more_frames_than_a_frame_may_have_features(here):
    np.save("eeg.npy", np.zeros((2, 1_100_000), "i1"))
    with pytest.raises(DataError, match="time_axis=1"):
        Corpus.open("eeg.npy")
    assert Corpus.open("eeg.npy", time_axis=1)["eeg"][0].shape == (1_100_000, 2)


def test_widths_that_differ_suggest_the_option(here):
    np.save("a.npy", np.zeros((80, 312)))
    np.save("b.npy", np.zeros((80, 455)))
    with pytest.raises(DataError, match="time_axis=1"):
        Corpus.open("*.npy")
    corpus = Corpus.open("*.npy", time_axis=1)
    assert [corpus[id][0].shape for id in "ab"] == [(312, 80), (455, 80)]


@pytest.mark.parametrize("name", ["y.npy", "column.npy", "y.txt"])
def test_a_class_a_trial(here, name):
    np.save("X.npy", TRIALS)
    np.save("y.npy", [2, 0, 1])
    np.save("column.npy", [[2], [0], [1]])
    (here / "y.txt").write_text("2\n0\n1\n")
    assert labels_of(Corpus.open("X.npy", labels=name, time_axis=2)) == {"0": [2] * 5, "1": [0] * 5, "2": [1] * 5}


@pytest.mark.parametrize("y", [np.array([2, 0, 1]), np.arange(15).reshape(3, 5)])
def test_trials_of_several_files(here, y):
    for stem in "ab":
        np.savez(stem, X=TRIALS, y=y)
    corpus = Corpus.open("*.npz", labels="*.npz", speakers={"a": "ann", "b": "ben"}, time_axis=2)
    assert labels_of(corpus) == {f"{s}/{n}": np.broadcast_to(y[n], 5).tolist() for s in "ab" for n in range(3)}
    assert corpus.subset(speakers=["ben"]).ids == ["b/0", "b/1", "b/2"]


def test_files_whose_only_array_has_one_name(here):
    for stem in "ab":
        np.savez(stem, eeg=TRIALS[:2])
    assert Corpus.open("*.npz", time_axis=2).ids == ["a/0", "a/1", "b/0", "b/1"]


def test_lengths_drop_the_padding(here):
    np.savez("x.npz", x=TRIALS, y=[2, 0, 1], lengths=[5, 1, 3])
    corpus = Corpus.open("x.npz", labels="x.npz", time_axis=2)
    assert_holds(corpus, {"0": TRIALS[0].T, "1": TRIALS[1].T[:1], "2": TRIALS[2].T[:3]})
    assert labels_of(corpus) == {"0": [2] * 5, "1": [0], "2": [1] * 3}


def test_lengths_count_along_the_time_axis(here):
    np.savez("x.npz", x=TRIALS[0], lengths=[2, 3])
    assert_holds(Corpus.open("x.npz", time_axis=1), {"0": TRIALS[0].T[:2], "1": TRIALS[0].T[2:]})


@pytest.mark.parametrize(
    ("shape", "time_axis", "message"),
    [((3, 2, 5), None, "time_axis=1 or 2"), ((3, 2, 5), 0, "time_axis=1 or 2"), ((2, 5), 2, "needs three axes")],
)
def test_an_axis_that_does_not_fit(here, shape, time_axis, message):
    np.save("x.npy", np.zeros(shape))
    with pytest.raises(DataError, match=message):
        Corpus.open("x.npy", time_axis=time_axis)


def test_a_format_that_has_no_axes(here):
    (here / "u.mfc").write_bytes(htk_bytes(TRIALS[0]))
    with pytest.raises(ConfigError, match="time_axis: 1 should name an axis"):
        Corpus.open("u.mfc", time_axis=1)
