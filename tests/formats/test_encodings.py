"""A text file has one encoding. A byte that doesn't fit it is an error, wherever it lies."""

from pathlib import Path

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError
from streamer.config.job import read_job
from streamer.text import decode_text

ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Puts the accents past the bytes that tell the format.
PADDING = "\n" * 5000
ARCHIVE = "\na café x\nb café x\n"
NAMED = {"classes": "sorted"}


# The text, with `café` twice, and the options that open it.
FILES = {
    "ali.txt": (ARCHIVE, {"labels": "ali.txt", **NAMED}),
    "late.txt": ("z x" + PADDING + ARCHIVE, {"labels": "late.txt", **NAMED}),
    "a.lab": ("café\ncafé\n", {"labels": "a.lab", **NAMED}),
    "all.mlf": ('#!MLF!#\n"*/a.lab"\ncafé\nx\n.\n"*/b.lab"\ncafé\nx\n.\n', {"labels": "all.mlf", **NAMED}),
    "utt2spk": ("a café\nb café\n", {"speakers": "utt2spk"}),
    "classes": ("café\ncafés\n", {"labels": {"a": ["café"] * 2, "b": ["café"] * 2}, "classes": "classes"}),
    "feats.scp": ("café a.npy\ncafés b.npy\n", {"frames": "feats.scp"}),
    "htk.scp": ("café=a.npy\ncafés=b.npy\n", {"frames": "htk.scp"}),
}


def opened(name, data):
    for id in "ab":
        np.save(id, np.zeros(2))
    Path(name).write_bytes(data)
    return Corpus.open(**{"frames": ["a.npy"] if name == "a.lab" else ["a.npy", "b.npy"], **FILES[name][1]})


def mixed(text, first, second):
    """The last `café` in one encoding, and the rest in another; and the line of the one that isn't UTF-8."""
    cut = text.rindex("café")
    stray = cut if first == "utf-8" else text.index("café")
    return text[:cut].encode(first) + text[cut:].encode(second), text.count("\n", 0, stray) + 1


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_text_in_every_encoding(here, name, encoding):
    corpus = opened(name, FILES[name][0].encode(encoding))
    assert (corpus.class_names or corpus.speakers or corpus.ids)[0] == "café"


@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
@pytest.mark.parametrize("name", FILES)
def test_two_encodings_in_one_file_are_refused(here, name, encodings):
    data, line = mixed(FILES[name][0], *encodings)
    with pytest.raises(DataError, match=f"{name}, line {line:,}: the byte 0xe9"):
        opened(name, data)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_archive_behind_an_scp(here, encoding):
    text = ARCHIVE
    np.save("a", np.zeros(2))
    Path("ali.scp").write_text(f"a ali.ark:{text.index('café')}\n")
    Path("ali.ark").write_bytes(text.encode(encoding))
    assert Corpus.open("a.npy", labels="ali.scp", **NAMED).class_names == ["café", "x"]
    Path("ali.ark").write_bytes(text.encode(encoding) + (b"c \xff\n" if encoding == "utf-8" else "c é\n".encode()))
    with pytest.raises(DataError, match=r"ali.ark, line \d: the byte"):
        Corpus.open("a.npy", labels="ali.scp", **NAMED)


def test_a_config_in_two_encodings(here):
    Path("job.yaml").write_bytes(mixed("corpus:\n  frames: café.npy\n  key: café\n", "utf-8", "cp1252")[0])
    with pytest.raises(ConfigError, match=r"job.yaml, line 3: the byte 0xe9"):
        read_job("job.yaml")


@pytest.fixture
def table(here, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.setattr("streamer.io.texts.BLOCK_BYTES", 1000)

    def open_table(data):
        Path("t.csv").write_bytes(data)
        return Corpus.open("t.csv", id_column="id", columns=["x"])

    return open_table


@pytest.mark.parametrize("row", [0, 1000, 1999])
def test_one_stray_byte_in_a_large_table(table, row):
    rows = ["café,1,ok\n".encode()] * 2000
    rows[row] = "café,1,".encode() + b"\xb0\n"
    with pytest.raises(DataError, match=rf"t.csv, line {row + 2:,}: the byte 0xb0"):
        table(b"id,x,note\n" + b"".join(rows))


def test_a_stray_byte_long_before_the_first_accent(table):
    with pytest.raises(DataError, match=r"t.csv, line 2: the byte 0xb0"):
        table(b"id,x,note\na,1,\xb0\n" + b"a,1,ok\n" * 2000 + "café,1,ok\n".encode())


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_table_whose_first_accent_comes_late(table, encoding):
    corpus = table(("id,x\n" + "a,1\n" * 2000 + "café,1\n" * 2000).encode(encoding))
    assert (corpus.ids, corpus.lengths.tolist()) == (["a", "café"], [2000, 2000])


def test_a_cut_utf16_table(table):
    with pytest.raises(DataError, match=r"t.csv, line 2,001: the byte"):
        table(("id,x\n" + "a,1\n" * 2000).encode("utf-16")[:-1])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text", ["1\n", "é\n", "café", "ÄÖÜ\nß\n", "a €\n", "-1.5;2,3;°\n" * 50, "a „groß“\n", "ÿ\n", "07", "aß"]
)
def test_short_files_and_symbols(text, encoding):
    assert decode_text(text.encode(encoding), "f") == text


@pytest.mark.parametrize("start", ["", "a"])
def test_utf16_beyond_the_basic_plane(start):
    text = start + "\U0001f600" * 100
    assert decode_text(text.encode("utf-16"), "f") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("shift", range(4))
def test_the_only_accent_at_the_end_of_a_block(table, shift, encoding):
    name = "c" * shift + "afé"
    assert table(("id,x\n" + "a,1\n" * 1247 + f"ca{name},1\n").encode(encoding)).ids == ["a", f"ca{name}"]
