import gzip
import io
import os
import pickle
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DataError
from tests.support.helpers import assert_holds, random_sequences


def save_zipped(path, frames):
    plain = io.BytesIO()
    np.save(plain, frames)
    Path(path).write_bytes(gzip.compress(plain.getvalue(), 1))


def test_many_gzip_files_share_a_descriptor_and_pickle_without_their_bytes(here):
    sequences = {f"{number:02d}": frames for number, frames in enumerate(random_sequences([400] * 50, 8))}
    for id, frames in sequences.items():
        save_zipped(f"{id}.npy.gz", frames)
    descriptors = len(os.listdir("/dev/fd"))
    corpus = Corpus.open(here)
    assert len(os.listdir("/dev/fd")) <= descriptors + 1
    pickled = pickle.dumps(corpus)
    del corpus
    assert len(os.listdir("/dev/fd")) <= descriptors
    assert len(pickled) < 20_000
    assert_holds(pickle.loads(pickled), sequences)


def test_a_large_gzip_file_is_not_held_in_memory(here):
    save_zipped("a.npy.gz", np.zeros((1 << 20, 8), np.float32))
    tracemalloc.start()
    corpus = Corpus.open("a.npy.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corpus.num_frames == 1 << 20
    assert peak < 8 << 20


def test_a_gzip_bomb_is_refused(here, monkeypatch):
    monkeypatch.setattr("streamer.io.limits.UNQUESTIONED_BYTES", 1 << 20)
    Path("a.gz").write_bytes(gzip.compress(bytes(8 << 20)))
    with pytest.raises(DataError, match="over 200 times its size"):
        Corpus.open("a.gz")


def test_no_room_to_spool(here, monkeypatch):
    save_zipped("a.npy.gz", np.zeros((4, 2)))
    monkeypatch.setattr(tempfile, "tempdir", str(here / "absent"))
    with pytest.raises(DataError, match=r"can't spool .*a\.npy\.gz.*TMPDIR"):
        Corpus.open("a.npy.gz")
