import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of, named_sequences, random_sequences
from tests.support.writers import CHECKSUM, COMPRESSED, USER, htk_bytes

FRAMES = named_sequences((3, 30, 4))
MLF = """#!MLF!#
"*/c.lab"
0 400000 sil -12.5 word
.
"*/a.lab"
0 100000 sil
100000 100000 sp
100000 300000 ah
.
"""
LABELS = {"a": [1, 0, 0], "c": [1, 1, 1, 1]}


@pytest.fixture
def folder(here):
    (here / "my feats").mkdir()
    for id, frames in FRAMES.items():
        (here / f"my feats/{id}.mfc").write_bytes(htk_bytes(frames))
    return here / "my feats"


def write(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", [USER, 6 | 0x2300 | CHECKSUM, 7 | COMPRESSED, 11 | COMPRESSED | CHECKSUM])
def test_both_byte_orders_compressed_and_with_checksums(here, small_blocks, order, kind):
    frames = random_sequences([700], 13)[0]
    corpus = Corpus.open(write("u.anything", htk_bytes(frames, kind, order)))
    np.testing.assert_allclose(corpus["u"][0], frames, rtol=0, atol=1e-4 if kind & COMPRESSED else 0)
    assert_holds(corpus, {"u": corpus["u"][0]})
    assert_holds(Corpus.open(write("list", "v=u.anything[5,9]")), {"v": corpus["u"][0][5:10]})


@pytest.mark.parametrize(("kind", "scale"), [(0, 1), (10, 1), (5, 32767), (5 | COMPRESSED, 32767)])
def test_16_bit_kinds(here, kind, scale):
    values = np.array([[-32767], [0], [1234]])
    data = htk_bytes(values, kind & ~COMPRESSED)
    assert_holds(Corpus.open(write("u", data[:10] + struct.pack(">H", kind) + data[12:])), {"u": values / scale})


def test_a_header_that_starts_like_kaldis(here):
    frames = np.ones((0x4200, 1), np.float32)
    assert_holds(Corpus.open(write("u", htk_bytes(frames, order="<"))), {"u": frames})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-5], "truncated: expected 600 bytes"),
        (lambda data: data + bytes(20), "22 more bytes follow"),
        (lambda data: data[:50] + b"\x55" + data[51:], "checksum"),
        (lambda data: data[:10] + b"\x50\x09" + data[12:], "_V"),
    ],
)
def test_damaged_files(here, change, message):
    write("u.htk", change(htk_bytes(FRAMES["b"], USER | CHECKSUM)))
    with pytest.raises(DataError, match=f"u.htk, sequence 'u': .*{message}"):
        Corpus.open("u.htk").load(device="cpu")


def test_a_folder_with_a_text_alignment(folder):
    (folder / "b.mfc").rename(folder / "b.odd")
    (folder / "c.mfc.gz").write_bytes(gzip.compress((folder / "c.mfc").read_bytes()))
    (folder / "c.mfc").unlink()
    write(folder / "all.scp", "a.mfc\n")
    corpus = Corpus.open(folder, labels=write("ali", f"a 0 1 2\nb {'1 ' * 30}\nc 2 2 0 0\n"))
    assert_holds(corpus, FRAMES)
    assert labels_of(corpus)["c"] == [2, 2, 0, 0]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("my feats/list", "u=b.mfc[0,9]\r\nc.mfc\r\n", {"u": FRAMES["b"][:10], "c": FRAMES["c"]}),
        ("my feats/list", "b.mfc[29,29]", {"b": FRAMES["b"][29:]}),
        ("my feats/list", "s/u.mfc=.../a.mfc\nv.2=/moved/c.mfc", {"s/u": FRAMES["a"], "v.2": FRAMES["c"]}),
        ("list", '"my feats\\a.mfc"\n', {"a": FRAMES["a"]}),
        ("x.scp", "my feats/a.mfc\nu=my feats/c.mfc", {"a": FRAMES["a"], "u": FRAMES["c"]}),
        ("x.scp", "kaldi-style my feats/b.mfc[1:2]", {"kaldi-style": FRAMES["b"][1:3]}),
    ],
)
def test_lists(folder, name, text, expected):
    assert_holds(Corpus.open(write(name, text)), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("u=b.mfc[0,30]", "doesn't fit 30 frames"),
        ("u=b.mfc[5,4]", "doesn't fit"),
        ("u=b.mfc[0:9]", r"such as \[0,9\]"),
        ("u.mfc", "can't find 'u.mfc'"),
        ("u=x.scp", "itself a list"),
        ("u=touch ran |", "shell pipe"),
    ],
)
def test_faulty_lines(folder, line, message):
    with pytest.raises(DataError, match=f"x.scp, line 2, sequence 'u': .*{message}"):
        Corpus.open(write(folder / "x.scp", f"a.mfc\n{line}\n"))


def test_stems_that_repeat_take_their_folders_and_match_by_them(here):
    for speaker, id in (("s=1", "a"), ("s2", "c")):
        (here / "all" / speaker).mkdir(parents=True)
        write(f"all/{speaker}/sa1.htk", htk_bytes(FRAMES[id]))
    mlf = MLF.replace("*/a.", "/lab/s=1/sa1.").replace("*/c.", "*/s2/sa1.")
    corpus = Corpus.open(write("x.scp", "all/s=1/sa1.htk\nall/s2/sa1.htk"), labels=write("mlf", mlf), classes="sorted")
    assert labels_of(corpus) == {"s=1/sa1": LABELS["a"], "s2/sa1": LABELS["c"]}
    with pytest.raises(DataError, match="fits several entries"):
        Corpus.open("all/s2/sa1.htk", labels="mlf", classes="sorted")


def test_a_list_may_name_files_of_any_format(here):
    np.save("a.npy", FRAMES["a"])
    np.savez("rest.npz", b=FRAMES["b"], c=FRAMES["c"])
    assert_holds(Corpus.open(write("train.txt", "a.npy\nrest.npz\n")), FRAMES)


@pytest.mark.parametrize(
    "text",
    [
        MLF,
        MLF.replace("\n", "\r\n").encode("utf-16"),
        MLF.replace(" ", "\t").replace("\n", " \n\n").rstrip(),
        MLF.replace('"*/a.lab"', '#!MLF!#\n"C:\\lab\\a.rec"').replace("*/c", "*/?"),
        MLF.replace("*/", "*").replace("00000 ", " "),
        MLF.replace("100000 ", "0.01 ").replace("300000", "0.03").replace("400000", ".04"),
        MLF.replace("100000", "99999").replace("ah\n", '"ah"\n///\n0 300000 other\n'),
        '#!MLF!#\n"a.lab"\nsil\nah\nah\n.\n"c"\nsil\nsil\nsil\nsil\n.\n',
    ],
    ids=["plain", "Windows", "spacing", "patterns", "frames", "seconds", "off the grid", "no times"],
)
def test_master_label_files(folder, text):
    corpus = Corpus.open(f"{folder}/[ac].mfc", labels=write("labels", text), classes=write("states", "ah\nsil\n"))
    assert labels_of(corpus) == LABELS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("100000 300000", "200000 300000", "line 8: .* leaves a gap"),
        ("100000 300000", "0 300000", "line 8: .* overlaps"),
        ("0 100000 sil\n100000 100000 sp\n", "", "leaves a gap"),
        ("100000 300000 ah", "100000 ah", "line 8: expected a start, an end and a label"),
        ("300000", "400000", "3 frames but 4 labels"),
        ("300000", "3" + "0" * 17, "frame_period"),
        ("300000", "nan", "not a finite number"),
        (" ah", " eh", "unknown class name 'eh' at frame 1"),
        ("ah\n.\n", "ah\n", "truncated"),
        ("word\n.\n", "word\n", "line 2, sequence 'c': the full stop"),
        ('"*/c.lab"', '"*" -> "/labs"', "points to the folder"),
        ("*/c", "*/a", "duplicate id"),
    ],
)
def test_faulty_master_label_files(folder, old, new, message):
    with pytest.raises(DataError, match=message):
        Corpus.open(folder / "a.mfc", labels=write("x.mlf", MLF.replace(old, new)), classes=["ah", "sil"])


def test_times_follow_the_frames_period(here):
    labels = write("u.lab", "0 100000 x\n100000 200000 y\n")
    write("u.htk", htk_bytes(FRAMES["c"], period=50_000))
    np.save("u.npy", FRAMES["c"])
    assert labels_of(Corpus.open("u.htk", labels=labels, classes="sorted")) == {"u": [0, 0, 1, 1]}
    assert labels_of(Corpus.open("u.npy", labels=labels, classes="sorted", frame_period=0.005)) == {"u": [0, 0, 1, 1]}
    with pytest.raises(DataError, match="4 frames but 2 labels"):
        Corpus.open("u.npy", labels=labels, classes="sorted")


def test_times_in_samples(here):
    np.save("u.npy", np.zeros(290))
    options = {"labels": write("u.phn", "0 3050 h#\n3050 46797 sh\n"), "classes": "sorted", "length_tolerance": 2}
    with pytest.raises(DataError, match="`frame_period` in samples"):
        Corpus.open("u.npy", **options)
    assert Corpus.open("u.npy", frame_period=160, **options).class_counts.tolist() == [19, 271]


def test_lab_files_beside_the_frames(folder):
    write(folder / "a.lab", "0 100000 1\n100000 300000 0\n")
    write(folder / "c.lab", "0 400000 1\n")
    write(folder / "a.txt", "the words that were said\n")
    with pytest.warns(DataWarning, match="1 without labels"):
        assert labels_of(Corpus.open(folder, labels=folder)) == LABELS
    assert labels_of(Corpus.open(f"{folder}/[ac].mfc", labels=write(folder / "x.scp", "a.lab\nc.lab"))) == LABELS
