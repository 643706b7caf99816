"""Paths as Windows has them. A backslash is part of a name here, and only the library takes it for a separator."""

import ntpath
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from streamer import Corpus
from streamer.io import locations
from tests.support.helpers import assert_holds, labels_of, named_sequences

FRAMES = named_sequences()


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    monkeypatch.setattr(locations, "os", SimpleNamespace(path=ntpath))


@pytest.mark.parametrize(
    ("path", "stem", "suffix"),
    [
        (r"C:\data\v1.0\a.npy", "a", ".npy"),
        (r"C:\data\v1.0\a", "a", ""),
        (r"\\server\share/b.c.CSV.gz", "b.c", ".csv"),
        (r"C:\data\walk.zarr\zarr.json", "walk", ".json"),
        ("s3://bucket/data/a.npy", "a", ".npy"),
    ],
)
def test_stems_and_suffixes(path, stem, suffix):
    assert (locations.stem_of(path), locations.suffix_of(path)) == (stem, suffix)


def test_urls_keep_their_slashes():
    assert locations.absolute("../a.npy", locations.folder_of("s3://bucket/lists/feats.scp")) == "s3://bucket/a.npy"
    assert locations.joined("s3://bucket/data", "") == "s3://bucket/data/"


@pytest.mark.skipif(os.name == "nt", reason="the files' names hold backslashes")
def test_files_have_the_same_ids_and_meet_their_labels(here):
    for id, frames in FRAMES.items():
        np.save(f"frames\\{id}.npy", frames)
        Path(f"labels\\{id}.txt").write_text("1\n" * len(frames))
    corpus = Corpus.open("frames*", labels="labels*")
    assert_holds(corpus, FRAMES)
    assert labels_of(corpus)["c"] == [1] * 4
