import gzip
import pickle
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from streamer import Corpus, DataError, Loader
from tests.support.helpers import assert_holds, labels_of, named_sequences

SEQUENCES = named_sequences((900, 30, 4000))


def upload(s3, folder):
    s3.files.put(f"{folder}/", f"{s3.bucket}/data/", recursive=True)
    return f"{s3.bucket}/data"


@pytest.fixture
def npy_folder(s3, here):
    for id, frames in SEQUENCES.items():
        np.save(id, frames)
    Path("README").write_text("Three sequences.")
    return upload(s3, here)


@pytest.mark.parametrize("name", ["", "/", "/*.npy", "/**/?.npy"])
def test_folders_and_globs(npy_folder, name):
    assert_holds(Corpus.open(npy_folder + name), SEQUENCES)


@pytest.mark.parametrize("name", ["", "/", "/*"])
def test_the_empty_object_that_stands_for_a_folder_is_no_file(npy_folder, s3, name):
    s3.files.rm_file(f"{npy_folder}/README")
    s3.files.call_s3("put_object", Bucket=s3.bucket.removeprefix("s3://"), Key="data/")
    assert_holds(Corpus.open(npy_folder + name), SEQUENCES)


def test_each_container(s3, here):
    np.savez_compressed("all.npz", **SEQUENCES)
    for name, compression in (("plain.h5", None), ("zipped.h5", "gzip")):
        with h5py.File(name, "w") as file:
            for id, frames in SEQUENCES.items():
                file.create_dataset(id, data=frames, compression=compression)
    Path("plain.h5.gz").write_bytes(gzip.compress(Path("plain.h5").read_bytes()))
    folder = upload(s3, here)
    for name in ("all.npz", "plain.h5", "zipped.h5", "plain.h5.gz"):
        assert_holds(Corpus.open(f"{folder}/{name}"), SEQUENCES)


def test_lists_point_to_urls_and_beside_themselves(npy_folder, s3):
    Path("local.scp").write_text("".join(f"{id} {npy_folder}/{id}.npy\n" for id in SEQUENCES))
    assert_holds(Corpus.open("local.scp"), SEQUENCES)
    s3.files.pipe(f"{s3.bucket}/lists/feats.scp", b"a ../data/a.npy\nb ./../data/b.npy\nc ../data/c.npy\n")
    assert_holds(Corpus.open(f"scp:{s3.bucket}/lists/feats.scp"), SEQUENCES)


def test_a_config_with_remote_frames_labels_and_speakers(npy_folder, s3):
    s3.files.pipe({f"{s3.bucket}/labels": b"a 1\nb 0\nc 2\n", f"{s3.bucket}/utt2spk": b"a x\nb x\nc y\n"})
    Path("job.yaml").write_text(
        f"corpus:\n  frames: {npy_folder}\n  labels: {s3.bucket}/labels\n  speakers: {s3.bucket}/utt2spk\n"
        "store: {device: cpu}"
    )
    corpus = pickle.loads(pickle.dumps(Loader.from_yaml("job.yaml").store.corpus))
    assert (corpus.speakers, labels_of(corpus)["b"]) == (["x", "x", "y"], [0] * 30)
    assert_holds(corpus, SEQUENCES)


def test_opening_reads_only_headers(npy_folder, s3):
    Corpus.open(npy_folder)
    assert 0 < max(s3.ranges) <= 4096


@pytest.mark.parametrize("fault", ["drop", "cut", "short"])
def test_a_broken_answer_is_asked_for_again(npy_folder, s3, fault):
    corpus = Corpus.open(npy_folder)
    s3.faults += [fault] * 3
    assert_holds(corpus, SEQUENCES)
    assert not s3.faults


@pytest.mark.parametrize("fault", ["drop", "short"])
def test_retries_are_bounded(npy_folder, s3, fault):
    corpus = Corpus.open(f"{npy_folder}/b.npy")
    s3.faults += [fault] * 100
    with pytest.raises(DataError, match=f"can't read {npy_folder}/b.npy after 5 attempts"):
        corpus.load(device="cpu")
    assert len(s3.faults) >= 90


def test_an_object_that_was_replaced_by_one_as_long(npy_folder, s3):
    corpus = Corpus.open(npy_folder)
    np.save("b", SEQUENCES["b"] + 1)
    s3.files.put("b.npy", f"{npy_folder}/b.npy")
    with pytest.raises(DataError, match=r"b\.npy has changed"):
        corpus.load(device="cpu")


def test_what_is_missing_is_named(npy_folder, monkeypatch):
    with pytest.raises(DataError, match=r"data/z\.npy does not exist"):
        Corpus.open(f"{npy_folder}/z.npy")
    with pytest.raises(DataError, match="no file matches"):
        Corpus.open(f"{npy_folder}/*.ark")
    with pytest.raises(DataError, match="nowhere"):
        Corpus.open("nowhere://a.npy")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(DataError, match="extra `remote`"):
        Corpus.open(npy_folder)


def test_other_protocols(here):
    fsspec = pytest.importorskip("fsspec")
    np.savez("all.zip.npz", **SEQUENCES)
    assert_holds(Corpus.open(f"zip://*.npy::file://{here}/all.zip.npz"), SEQUENCES)
    fsspec.filesystem("memory").put("all.zip.npz", "/test/all.npz")
    assert_holds(Corpus.open("memory://test"), SEQUENCES)


def test_streaming_survives_broken_answers_and_reports_a_dead_server(npy_folder, s3):
    loader = Loader(Corpus.open(npy_folder).load(device="cpu", budget=90_000), shuffle=False, batch_size=5000)
    s3.ranges.clear()
    s3.faults += ["drop", "short", None, "cut"]
    np.testing.assert_array_equal(next(iter(loader)), np.concatenate(list(SEQUENCES.values())))
    assert (loader.store.resident, s3.faults) == (False, [])
    assert max(s3.ranges) < 36_000
    s3.faults += ["drop"] * 100
    with pytest.raises(DataError, match=rf"can't read {npy_folder}/.\.npy after 5 attempts"):
        list(loader)
