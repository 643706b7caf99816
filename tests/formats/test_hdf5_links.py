"""Data in other files, file systems without locks, and filters."""

import errno
import os

import h5py
import numpy as np
import pytest

from streamer import Corpus, DataError
from tests.support.helpers import assert_holds, random_sequences, run_python

VALUES = random_sequences([20], 3)[0]


def link(file):
    file["set/u"] = h5py.ExternalLink("other.h5", "/group/u")


def link_to_a_group(file):
    file["set"] = h5py.ExternalLink("other.h5", "/group")


def link_to_a_link(file):
    file["set/u"] = h5py.ExternalLink("between.h5", "/next/u")


def soft_link_through_a_link(file):
    file["out"], file["set/u"] = h5py.ExternalLink("other.h5", "/"), h5py.SoftLink("/out/group/u")


def virtual(file):
    layout = h5py.VirtualLayout(VALUES.shape, "f4")
    layout[:] = h5py.VirtualSource("other.h5", "group/u", VALUES.shape)
    file.create_virtual_dataset("set/u", layout)


def external_storage(file):
    file.create_dataset("set/u", VALUES.shape, "f4", external=[("other.bin", 8, VALUES.nbytes)])


@pytest.mark.parametrize(
    "make", [link, link_to_a_group, link_to_a_link, soft_link_through_a_link, virtual, external_storage]
)
def test_other_files_are_read_only_on_request(here, make):
    (here / "data").mkdir()
    (here / "data/other.bin").write_bytes(bytes(8) + VALUES.tobytes())
    with h5py.File("data/other.h5", "w") as other, h5py.File("data/between.h5", "w") as between:
        other["group/u"], between["next"] = VALUES, h5py.ExternalLink("other.h5", "/group")
    with h5py.File("data/f.h5", "w") as file:
        make(file)
    with pytest.raises(DataError, match="follow_links=True"):
        Corpus.open("data/f.h5", key="set")
    assert_holds(Corpus.open("data/f.h5", key="set", follow_links=True), {"u": VALUES})
    for name in ("data/other.h5", "data/other.bin"):
        os.remove(name)
    with pytest.raises(DataError, match=r"can't find|is missing"):
        Corpus.open("data/f.h5", key="set", follow_links=True)


@pytest.mark.parametrize(
    "target", [h5py.ExternalLink("f.h5", "/u"), h5py.ExternalLink("f.h5", "/"), h5py.SoftLink("/u")]
)
def test_links_in_a_circle(here, target):
    with h5py.File("f.h5", "w") as file:
        file["u"] = target
    with pytest.raises(DataError, match=r"in a circle|link to nothing"):
        Corpus.open("f.h5", key="/", follow_links=True)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, 524, errno.EAGAIN])
def test_a_file_system_without_locks_but_not_a_writers_lock(here, monkeypatch, number):
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("u", data=VALUES, compression="gzip")
    opening = h5py.File.__init__

    def fail_to_lock(self, name, *arguments, locking=None, **options):
        if isinstance(name, str) and locking is not False:
            raise OSError(number, f"Unable to synchronously open file (unable to lock file, errno = {number})")
        opening(self, name, *arguments, locking=locking, **options)

    monkeypatch.setattr(h5py.File, "__init__", fail_to_lock)
    if number == errno.EAGAIN:
        with pytest.raises(DataError, match="being written"):
            Corpus.open("f.h5")
    else:
        assert_holds(Corpus.open("f.h5"), {"u": VALUES})


def test_a_file_that_the_caller_has_open_without_locks(here):
    with h5py.File("f.h5", "w") as file:
        file["u"] = VALUES
    with h5py.File("f.h5", "r", locking=False):
        assert_holds(Corpus.open("f.h5"), {"u": VALUES})


def test_blosc_with_and_without_hdf5plugin(here):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("u", data=np.ones((500, 4)), **hdf5plugin.Blosc())
    program = """
import sys, streamer
from streamer.formats.hdf5 import opening
sys.modules["hdf5plugin"] = None
try:
    streamer.Corpus.open("f.h5")
except streamer.DataError as error:
    print(error)
del sys.modules["hdf5plugin"]
opening._register_filters.cache_clear()
print(streamer.Corpus.open("f.h5")["u"][0].sum())
"""
    refusal, total = run_python("-c", program).stdout.splitlines()
    assert "filter 32001 ('blosc'). Install the package hdf5plugin" in refusal
    assert total == "2000.0"
