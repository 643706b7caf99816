"""No command replaces a file that its job depends on."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from streamer import Corpus, write_scores
from streamer.cli.demo import write_demo

FRAMES = np.arange(8.0).reshape(4, 2)
WRITERS = {
    "pack": ("pack", "--force", "-o"),
    "inspect": ("inspect", "--force", "--write-config"),
    "preview": ("preview", "-o"),
}
# test.yaml is like dev.yaml, which is like train.yaml.
INPUTS = [
    *("test.yaml", "test.list", "a.npy", "faulty.npy", "test-labels.scp", "test-labels.txt", "faulty-labels.txt"),
    *("dev.yaml", "dev.h5", "dev-source.h5"),
    *("train.yaml", "train.scp", "train.ark", "cut.ark", "train-labels.txt", "utt2spk", "classes.txt"),
    *("cmvn.scp", "cmvn.ark", "stats.npz"),
]


@pytest.fixture
def chain(here):
    write_scores("train.ark", {"a": FRAMES})
    write_scores("cmvn.ark", {"x": [[12, 16, 4], [56, 84, 0]]})
    np.save("a.npy", FRAMES)
    Corpus.open("a.npy").load(device="cpu", transforms=[{"normalize": "global"}]).stats.save("stats.npz")
    with h5py.File("dev-source.h5", "w") as source, h5py.File("dev.h5", "w") as dev:
        source["a"], layout = FRAMES, h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
        layout[:] = h5py.VirtualSource(source["a"])
        dev.create_virtual_dataset("a", layout)
    texts = {
        "train.scp": "a train.ark:2\nb cut.ark:2\n",
        "cut.ark": "b \0BFM ",
        "train-labels.txt": "a 0 1 0 1\n",
        "utt2spk": "a x\n",
        "classes.txt": "no\nyes\n",
        "train.yaml": "corpus: {frames: train.scp, labels: train-labels.txt, speakers: utt2spk, classes: classes.txt,"
        " on_error: skip}\n"
        "store: {transforms: [normalize: {stats: 'scp:cmvn.scp'}, normalize: {by: global, stats: stats.npz}]}",
        "dev.yaml": "corpus: {frames: dev.h5, key: /, follow_links: yes, speakers: {a: x}}\nstore: {like: train.yaml}",
        "test.list": "a.npy\nfaulty.npy\n",
        "faulty.npy": "\0not an array",
        "test-labels.scp": "a test-labels.txt:2\nfaulty faulty-labels.txt:999\n",
        "test-labels.txt": "a 1 1 0 0\n",
        "faulty-labels.txt": "faulty 0\n",
        "test.yaml": "corpus: {frames: test.list, labels: test-labels.scp, speakers: {a: x}, on_error: skip}\n"
        "store: {like: dev.yaml, device: cpu}",
    }
    for name, text in texts.items():
        Path(name).write_text(text)


def assert_refused(command, writer, source, target, *options):
    name, *flags = WRITERS[writer]
    before, result = Path(target).read_bytes(), command(name, source, *options, *flags, target)
    assert Path(target).read_bytes() == before, os.path.realpath(target)
    assert (result.returncode, "never replaced" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("writer", ["pack", "inspect"])
def test_the_demo_s_training_frames(command, here, writer):
    write_demo(here)
    assert_refused(command, writer, "test.yaml", "train-frames.npz")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_input_along_a_chain_of_like(command, chain, writer, link):
    for name in INPUTS:
        link(name, f"{name}.png")
        assert_refused(command, writer, "test.yaml", f"{name}.png")


@pytest.mark.parametrize("writer", WRITERS)
def test_another_file_is_replaced(command, chain, writer):
    Path("other.png").write_text("old")
    name, *flags = WRITERS[writer]
    command(name, "test.yaml", *flags, "other.png")
    assert Path("other.png").read_bytes() != b"old"


def test_the_arguments_of_inspect(command, chain):
    assert_refused(command, "inspect", "a.npy", "a.npy", "--set", "corpus.frames=train.ark")
    assert_refused(command, "inspect", "a.npy", "cut.ark", "--speakers", "utt2spk", "--set", "store.like=dev.yaml")


def test_a_local_file_behind_a_url(command, chain, here):
    pytest.importorskip("fsspec")
    assert_refused(command, "inspect", f"file://{here}/a.npy", "a.npy")


def test_nothing_is_replaced_if_the_inputs_are_unknown(command, chain):
    os.remove("classes.txt")
    before, result = Path("train.ark").read_bytes(), command("pack", "test.yaml", "--force", "-o", "train.ark")
    assert (result.returncode, Path("train.ark").read_bytes()) == (2, before)
    assert "classes.txt does not exist" in result.stderr
    assert command("pack", "test.yaml", "-o", "new.h5").returncode == 0
