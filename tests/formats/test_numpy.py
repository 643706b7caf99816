import os
import zipfile

import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of, named_sequences

FRAMES = named_sequences()
WHOLE_NUMBERS = np.arange(3000).reshape(600, 5) % 251


class Explosive:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", "<f2", "u1", ">i2", "<i8", "?"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_types_and_orders_are_converted(here, small_blocks, save, dtype, order):
    values = np.asarray(WHOLE_NUMBERS.astype(dtype), order=order)
    with open("run.1.data", "wb") as file:
        save(file, values)
    assert_holds(Corpus.open("run.1.data"), {"run.1": values})


def test_a_large_file_is_read_in_blocks(here, backend, small_blocks):
    np.save("long.npy", WHOLE_NUMBERS.astype(np.float32))
    assert_holds(Corpus.open("long.npy"), {"long": WHOLE_NUMBERS}, backend)


@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((3, 2), np.complex64), "complex"),
        (np.array([Explosive()]), "never unpickled"),
        (np.array(["a", "b"]), "expected numbers, found text"),
        (np.zeros((3, 2), [("x", "f4"), ("y", "f4")]), "expected.*records"),
        (np.array([(Explosive(),)], [("x", object)]), "expected.*records"),
        (np.ones((2, 3, 4)), r"shape \(2, 3, 4\)"),
    ],
)
def test_what_is_not_frames_is_refused_by_name(here, save, values, message):
    with open("odd", "wb") as file:
        save(file, values)
    with pytest.raises(DataError, match=f"odd.*{message}"):
        Corpus.open("odd")
    assert not (here / "unpickled").exists()


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_a_file_cut_anywhere_is_refused(here, save):
    with open("whole", "wb") as file:
        save(file, FRAMES["c"])
    data = (here / "whole").read_bytes()
    for size in range(len(data)):
        (here / "cut").write_bytes(data[:size])
        with pytest.raises(DataError, match="cut"):
            Corpus.open("cut")


def test_appended_arrays_are_not_silently_dropped(here):
    with open("twice.npy", "wb") as file:
        np.save(file, FRAMES["a"])
        np.save(file, FRAMES["b"])
    with pytest.raises(DataError, match="several arrays"):
        Corpus.open("twice.npy")


def test_a_flipped_bit_in_an_npz_is_caught(here):
    np.savez("f.npz", long=WHOLE_NUMBERS)
    data = bytearray((here / "f.npz").read_bytes())
    data[10_000] ^= 1
    (here / "f.npz").write_bytes(data)
    with pytest.raises(DataError, match=r"f\.npz, sequence 'long': the archive is damaged"):
        Corpus.open("f.npz").load(device="cpu")


def test_names_that_are_no_unicode(here):
    np.save("u.npy", [1])
    np.save("y.npy", np.uint32([0x110000]).view("U1"))
    with pytest.raises(DataError, match="text is damaged"):
        Corpus.open("u.npy", labels="y.npy", classes="sorted")


def test_a_zip_file_with_a_pickle_is_refused(here):
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("archive/model.pkl", b"")
    with pytest.raises(DataError, match="pickle"):
        Corpus.open("model.pt")


def test_a_folder_beside_a_folder_of_labels(here):
    for folder in ("x", "y"):
        (here / folder).mkdir()
        (here / folder / "README.txt").write_text("About these files.")
    for id in "cab":
        np.save(f"x/{id}.npy", FRAMES[id])
        np.save(f"y/{id}.npy", np.array(["<s>", *[id.upper()] * len(FRAMES[id]), "</s>"]))
    (here / "x/._a.npy").write_bytes(b"\0\5\26\7")
    (here / "x/broken.npy").write_bytes(b"")
    with pytest.raises(DataError, match=r"broken\.npy is empty"):
        Corpus.open("x")
    with pytest.warns(DataWarning, match="broken"):
        corpus = Corpus.open("x", labels="y", classes="sorted", label_trim=(1, 1), on_error="skip")
    assert_holds(corpus, FRAMES)
    assert (corpus.class_names, labels_of(corpus)["c"]) == (["A", "B", "C"], [2] * 4)


def test_two_named_files_pair_up(here):
    np.save("X.npy", FRAMES["c"])
    np.save("y.npy", [0, 1, 1, 0])
    assert labels_of(Corpus.open("X.npy", labels="y.npy")) == {"X": [0, 1, 1, 0]}
