import gzip
import os
import pickle

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError
from streamer.io import files, offsets
from tests.support.helpers import assert_holds, named_sequences

FRAMES = named_sequences()


@pytest.fixture
def folder(here):
    (here / "set [1]").mkdir()
    for id in "bca":
        np.save(f"set [1]/{id}.npy", FRAMES[id])
    return here / "set [1]"


def test_folders_and_globs_are_sorted_and_lists_keep_their_order(folder):
    assert Corpus.open(folder).ids == Corpus.open("**/*.npy").ids == ["a", "b", "c"]
    assert Corpus.open([folder / "c.npy", "*/[ab].npy"]).ids == ["c", "a", "b"]


def test_a_corpus_pickles_without_its_frames(folder):
    data = pickle.dumps(Corpus.open(folder))
    assert FRAMES["b"].tobytes() not in data
    assert_holds(pickle.loads(data), FRAMES)


def test_systems_without_preadv(folder, monkeypatch):
    monkeypatch.setattr(files, "read_at", offsets._seek_and_read)
    monkeypatch.setattr(files, "fetch_at", offsets._seek_and_fetch)
    assert_holds(Corpus.open(folder), FRAMES)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ("set [1]/a.np", "no file matches"),
        ("pickel", "does not exist. Did you mean 'pickle'"),
        ("empty", "holds no files"),
        ("ark:gunzip -c feats.gz |", "shell pipe"),
        ("ark,scp:a.ark,a.scp", "for writing"),
        ("pickle", "a pickle, which is never loaded"),
        ("noise", "no known format"),
        ("cut.gz", "damaged gzip"),
        ("pipe", "not a regular file"),
        (["*/a.npy", "*/*.npy"], "duplicate id 'a'"),
    ],
)
def test_refusals(here, folder, frames, message):
    (here / "empty").mkdir()
    (here / "pickle").write_bytes(pickle.dumps(FRAMES))
    (here / "noise").write_bytes(bytes(range(256)))
    (here / "cut.gz").write_bytes(b"\x1f\x8b\x08\0")
    os.mkfifo("pipe")
    with pytest.raises(DataError, match=message):
        Corpus.open(frames)


@pytest.mark.parametrize("frames", [np.ones((2, 2)), [np.ones((2, 2))], [], 5, None])
def test_what_is_no_path(frames):
    with pytest.raises(ConfigError, match="frames: "):
        Corpus.open(frames)


@pytest.mark.parametrize(
    "change", [os.remove, lambda path: os.truncate(path, 150), lambda path: os.utime(path, (1, 1))]
)
def test_a_file_that_changes_after_open(folder, change):
    corpus = Corpus.open(folder)
    change(folder / "b.npy")
    for read in (lambda: corpus.load(device="cpu"), lambda: corpus["b"]):
        with pytest.raises(DataError, match=r"b\.npy, sequence 'b'"):
            read()


def test_a_folder_gives_its_data_whatever_the_suffix(folder):
    (folder / "b.npy").rename(folder / "b.feats")
    (folder / "c.npy.gz").write_bytes(gzip.compress((folder / "c.npy").read_bytes()))
    (folder / "c.npy").unlink()
    (folder / "notes.txt").write_text("About these files.")
    assert_holds(Corpus.open(folder), FRAMES)
