import os

import h5py
import numpy as np
import pytest

from streamer import Corpus, DataError
from tests.support.helpers import assert_holds, labels_of, random_sequences

VALUES = random_sequences([700], 6)[0]


@pytest.mark.parametrize("userblock", [0, 512])
def test_every_kind_of_storage(here, device, small_blocks, userblock):
    with h5py.File("f.h5", "w", userblock_size=userblock, track_order=True) as file:
        file["contiguous"] = VALUES
        file["big-endian"] = VALUES.astype(">f8")
        file.create_dataset("chunked", data=VALUES, chunks=(64, 4))
        file.create_dataset("gzip", data=VALUES, compression="gzip", shuffle=True)
        file["linked"] = h5py.SoftLink("/contiguous")
        file.create_dataset("unwritten", (5, 6), "f4", fillvalue=2)
    expected = dict.fromkeys(["contiguous", "big-endian", "chunked", "gzip", "linked"], VALUES)
    assert_holds(Corpus.open("f.h5", key="/"), expected | {"unwritten": np.full((5, 6), 2)}, device)


def test_integers_that_do_not_fill_their_bytes(here):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    with h5py.File("f.h5", "w") as file:
        h5py.h5d.create(file.id, b"adc", twelve_bits, h5py.h5s.create_simple((3,)))
        file["adc"][:] = [-5, 0, 77]
    assert_holds(Corpus.open("f.h5"), {"adc": [-5, 0, 77]})


def test_names_as_labels(here):
    with h5py.File("f.h5", "w") as file:
        file.update({"u/x": VALUES[:2], "u/y": ["né", "sil"], "v/x": VALUES[:2], "v/y": np.array([b"sil", b"sil"])})
    corpus = Corpus.open("f.h5", labels="f.h5", classes=["sil", "né"])
    assert labels_of(corpus) == {"u": [1, 0], "v": [0, 0]}


def link_out(file):
    file["u"] = h5py.ExternalLink("other.h5", "/u")


def store_outside(file):
    file.create_dataset("u", (2, 2), "f4", external=[("other.bin", 0, 16)])


def loop(file):
    group = file.create_group("g")
    group["again"] = group


def unknown_filter(file):
    file.create_dataset("u", (4, 2), "f4", compression=305, allow_unknown_filter=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (link_out, "links to 'other.h5'"),
        (store_outside, "lies in other files"),
        (loop, "contains itself"),
        (unknown_filter, "filter 305.*hdf5plugin"),
        (lambda file: file.create_dataset("u", data=np.ones(3, complex)), "complex"),
        (lambda file: file.create_dataset("u", (2,), h5py.vlen_dtype("f4")), "varying length"),
    ],
)
def test_refusals(here, make, message):
    with h5py.File("f.h5", "w") as file:
        make(file)
    with pytest.raises(DataError, match=f"f.h5.*{message}"):
        Corpus.open("f.h5")


def test_a_truncated_file(here):
    with h5py.File("f.h5", "w") as file:
        file["u"] = VALUES
    os.truncate("f.h5", 5000)
    with pytest.raises(DataError, match=r"f\.h5 is truncated"):
        Corpus.open("f.h5")


def test_no_file_stays_open(here):
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("u", data=VALUES, compression="gzip")
    store = Corpus.open("f.h5").load(device="cpu")
    with h5py.File("f.h5", "w"):  # fails while a reader has it
        assert store.num_frames == 700


def test_oddities_beside_the_frames_do_no_harm(here):
    with h5py.File("f.h5", "w", userblock_size=8192) as file:
        file[b"mel/caf\xe9"] = VALUES
        file["raw"], file["gone"] = h5py.ExternalLink("other.h5", "/u"), h5py.SoftLink("/nowhere")
    assert_holds(Corpus.open("f.h5", key="mel"), {"café": VALUES})
