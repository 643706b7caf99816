"""Reading local files in bulk, and leaving what fails to the way that names the cause."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from streamer.io.bulk import BulkReader
from tests.support.helpers import assert_identical, random_sequences, stored
from tests.support.kaldi import write_compressed

pytestmark = pytest.mark.usefixtures("small_blocks")


def saved(lengths):
    for number, frames in enumerate(random_sequences(lengths, 8)):
        np.save(f"{number}é", frames)
    return Corpus.open("*.npy")


def assert_stores(store, expected):
    frames = stored(store)
    assert list(frames) == list(expected)
    for id in expected:
        assert_identical(frames[id], expected[id])


def frames_of(corpus):
    return {id: corpus[id][0] for id in corpus}


def test_plain_files_are_read_in_bulk_and_closed(here, device, monkeypatch):
    expected = frames_of(corpus := saved([9000, 3, *range(1, 200)]))
    corpus.load(device=device)  # a GPU opens descriptors of its own
    monkeypatch.delattr("streamer.io.files.FileSession.read_into")
    open_before, store = len(os.listdir("/proc/self/fd")), corpus.load(device=device)
    assert len(os.listdir("/proc/self/fd")) <= open_before
    assert store.bytes_read == 4 * 8 * corpus.num_frames
    assert_stores(store, expected)


def test_spooled_files_are_read_between_plain_ones(here, device):
    expected = frames_of(saved([700, 2000, 5, 900]))
    for name in ("1é.npy", "2é.npy"):
        Path(name).write_bytes(gzip.compress(Path(name).read_bytes()))
    assert_stores(Corpus.open(here).load(device=device), expected)


def test_a_matrix_too_large_for_a_block_is_decoded_on_the_host(here, device):
    write_compressed(here / "a.ark", dict(zip("abcde", random_sequences([50, 4, 80, 5000, 9], 8), strict=True)))
    corpus = Corpus.open("a.ark")
    assert_stores(corpus.load(device=device), frames_of(corpus))


def grow(path):
    status = path.stat()
    path.write_bytes(path.read_bytes() + b"more")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.write_bytes(b""), "has changed"),
        (lambda path: os.utime(path, ns=(0, path.stat().st_mtime_ns + 1000)), "has changed"),
        (grow, "has changed"),
        (Path.unlink, "No such file"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "is a pipe"),
    ],
)
def test_a_changed_file_is_reported_and_its_neighbours_are_read(here, device, change, message, is_gzipped):
    expected, path = frames_of(saved([4000, 1500, 10])), Path("1é.npy")
    if is_gzipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    corpus = Corpus.open(here, on_error="skip")
    change(path)
    with pytest.warns(DataWarning, match=message):
        store = corpus.load(device=device)
    del expected["1é"]
    assert_stores(store, expected)


def test_reads_that_fail_in_bulk_are_made_again(here, device, monkeypatch):
    """As on a system that refuses one of the calls."""
    expected = frames_of(corpus := saved([4000, 10]))
    listed = BulkReader.listed
    monkeypatch.setattr(BulkReader, "listed", lambda *arguments: listed(*arguments[:-1], offsets=-1))
    store = corpus.load(device=device)
    assert store.bytes_read == 4 * 8 * corpus.num_frames
    assert_stores(store, expected)


def test_an_unreadable_file_is_reported_before_the_rest_is_read(here, monkeypatch):
    monkeypatch.setattr("streamer.store.reading.reader.usable_cores", lambda: 1)
    corpus, done = saved([10, 50_000]), []
    Path("0é.npy").unlink()
    with pytest.raises(DataError, match="No such file"):
        corpus.load(device="cpu", progress=lambda rows, _: done.append(rows))
    assert max(done) < 1000
