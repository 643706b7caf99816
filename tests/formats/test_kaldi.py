import gzip
import os
import struct

import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of, named_sequences
from tests.support.kaldi import binary_object, text_ark, write_ark, write_compressed

FRAMES = named_sequences()
LABELS = {id: np.arange(len(frames)) % 3 for id, frames in FRAMES.items()}
LABEL_LISTS = {id: labels.tolist() for id, labels in LABELS.items()}
LABEL_TEXT = "".join(f"{id} {' '.join(map(str, labels))} \n" for id, labels in LABELS.items())

SAVED_AS = {
    "plain": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def locations(here):
    return write_ark(here / "feats.ark", FRAMES)


def scp(here, text):
    (here / "feats.scp").write_text(text)
    return here / "feats.scp"


def test_matrices_and_vectors_of_both_precisions(here, backend):
    entries = {"odd-key": FRAMES["a"][:, :1].copy(), "b": np.ones((3, 1)) / 3, "c": np.float32([1, 2]), "é": np.ones(2)}
    write_ark(here / "any.name", entries)
    assert_holds(Corpus.open("any.name"), entries, backend)


@pytest.mark.parametrize("method", ["kAutomaticMethod", "kSpeechFeature", "kTwoByteAuto", "kOneByteAuto"])
def test_compressed_matrices_decode_exactly_as_in_kaldi(here, backend, small_blocks, method):
    decoded = write_compressed(here / "feats.ark", named_sequences([200, 3, 9, 2000, 1, 70], 7), method)
    assert_holds(Corpus.open("feats.ark"), decoded, backend)
    lines = (here / "feats.scp").read_text().split("\n")
    cut = scp(here, f"{lines[0]}[3:150,2:4]\n{lines[3]}[1990:1999,0:2]\n{lines[5]}[:,4:6]")
    expected = {"a": decoded["a"][3:151, 2:5], "d": decoded["d"][1990:, :3], "f": decoded["f"][:, 4:]}
    assert_holds(Corpus.open(cut), expected, backend)


def test_empty_matrices_come_first_and_types_mix(here):
    decoded = write_compressed(here / "mixed.ark", FRAMES)
    data = (here / "mixed.ark").read_bytes()
    assert b"CM " in data
    assert b"CM2 " in data
    empties = b"e1 \0BCM " + bytes(20) + b"e2 " + binary_object(np.zeros((0, 0), np.float32)) + b"e3  [ ]\n"
    (here / "mixed.ark").write_bytes(empties + data)
    with pytest.warns(DataWarning, match="3 empty"):
        corpus = Corpus.open("mixed.ark")
    assert list(corpus.skipped) == ["e1", "e2", "e3"]
    assert_holds(corpus, decoded)


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_files_as_people_save_them(here, locations, form):
    texts = {
        "text.ark": text_ark(FRAMES),
        "list": "".join(f"{id} {location}\n" for id, location in locations.items()),
        "ali": LABEL_TEXT,
        "utt2spk": "a s1\nb s2\nc s1\n",
        "names": "x\ny\nz\n",
    }
    for name, text in texts.items():
        (here / name).write_bytes(SAVED_AS[form](text))
    for frames in ("text.ark", "list"):
        corpus = Corpus.open(frames, labels="ali", speakers="utt2spk", classes="names")
        assert_holds(corpus, FRAMES)
        assert (labels_of(corpus), corpus.speakers, corpus.class_names) == (
            LABEL_LISTS,
            ["s1", "s2", "s1"],
            list("xyz"),
        )


@pytest.mark.parametrize("spelling", ["ali.ark", "ark:ali.ark", "ark,s,cs:ali.ark", "scp:ali.scp", "ali.ark.gz"])
def test_binary_alignments(here, locations, spelling):
    where = write_ark(here / "ali.ark", dict(reversed(LABELS.items())))
    (here / "ali.scp").write_text("".join(f"{id} {location}\n" for id, location in where.items()))
    (here / "ali.ark.gz").write_bytes(gzip.compress((here / "ali.ark").read_bytes()))
    assert labels_of(Corpus.open("feats.ark", labels=spelling)) == LABEL_LISTS


def test_text_objects(here):
    (here / "t.ark").write_text("row [\n 1 2 3 ]\ntwo [ 4 5 6\n 7 8 9e-1]\n")
    assert_holds(Corpus.open("t.ark"), {"row": [[1, 2, 3]], "two": [[4, 5, 6], [7, 8, 0.9]]})
    assert_holds(Corpus.open(scp(here, "second t.ark:19[1:1]")), {"second": [[7, 8, 0.9]]})
    (here / "v.ark").write_text("vector [ 1 2 3 ]\n")
    assert_holds(Corpus.open("v.ark"), {"vector": [1, 2, 3]})
    (here / "names").write_text("vector [noise] sil [noise]\n")
    assert Corpus.open("v.ark", labels="names", classes="sorted").class_names == ["[noise]", "sil"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "u [\n1 2 3 4 5\n1 2 3 4\n1 2 3 4 5 6 ]",
            r"t\.ark, sequence 'u': row 1 .* has 4 numbers, but the first has 5",
        ),
        ("u [\n1 2\n3 4", "truncated: the closing"),
        ("u [\n1 2\nv [\n3 4 ]", "'u': the closing ] is missing"),
        ("u [\n1 2\n3 4,5 ]", "row 1, column 1, found '4,5'"),
        ("u [\n1 2\nnan 4 ]", "NaN at frame 1, column 0"),
        ("u [ 1 ]\nu [ 2 ]", "duplicate id 'u'"),
        ("time,x,y\n0,1,2", "no Kaldi archive or scp"),
        ("", "is empty"),
    ],
)
def test_faulty_text(here, text, message):
    (here / "t.ark").write_text(text)
    with pytest.raises(DataError, match=message):
        Corpus.open("t.ark").load(device="cpu")


def test_an_archive_cut_anywhere_is_never_misread(here, locations):
    write_compressed(here / "cm.ark", FRAMES)
    for name in ("feats.ark", "cm.ark"):
        data = (here / name).read_bytes()
        whole_entries = {data.index(key + b" \0B") for key in (b"b", b"c")}
        for size in set(range(1, len(data))) - whole_entries:
            (here / "cut.ark").write_bytes(data[:size])
            with pytest.raises(DataError, match=r"cut\.ark"):
                Corpus.open("cut.ark")


def test_a_truncated_last_entry_can_be_skipped(here, locations):
    os.truncate("feats.ark", os.path.getsize("feats.ark") - 1)
    with pytest.warns(DataWarning, match="truncated: expected 80 bytes"):
        assert Corpus.open("feats.ark", on_error="skip").ids == ["a", "b"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1), "truncated"),
        (b"\0BFM " + struct.pack("<bibi", 4, -1, 4, 5), "damaged"),
        (b"\0BFM " + struct.pack("<bibi", 8, 1, 4, 5), "damaged"),
        (b"\0BSM whatever", "expected a matrix, a vector or an alignment"),
        (b"\0B" + struct.pack("<bibibibf", 4, 1, 4, 1, 4, 7, 4, 1.0), "posteriors"),
        (b"PKL\x80\x04K\x01.", "pickle"),
    ],
)
def test_faulty_binary(here, entry, message):
    write_ark(here / "bad.ark", {"good": FRAMES["a"], "bad": entry})
    with pytest.raises(DataError, match=f"bad.ark, sequence 'bad': .*{message}"):
        Corpus.open("bad.ark")


@pytest.mark.parametrize(
    ("ranges", "rows", "columns"),
    [
        ("[3:5]", slice(3, 6), slice(None)),
        ("[0:9,2:3]", slice(10), slice(2, 4)),
        ("[:,4:4]", slice(None), slice(4, 5)),
        ("[:]", slice(None), slice(None)),
        ("[28:32]", slice(28, 30), slice(None)),
    ],
)
def test_scp_ranges_include_their_ends(here, backend, locations, ranges, rows, columns):
    assert_holds(Corpus.open(scp(here, f"u {locations['b']}{ranges}")), {"u": FRAMES["b"][rows, columns]}, backend)


@pytest.mark.parametrize("ranges", ["[28:33]", "[30:30]", "[5:3]", "[:,2:5]", "[5:]", "[,2:3]", "[0:1,0:1,0:1]"])
def test_scp_ranges_that_kaldi_refuses(here, locations, ranges):
    with pytest.raises(DataError, match=r"feats\.scp, line 1, sequence 'u': .*range"):
        Corpus.open(scp(here, f"u {locations['b']}{ranges}"))


def test_scp_lines_may_overlap_and_jump_about(here, backend, locations):
    lines = f"1 {locations['c']}\n2 {locations['b']}[0:19]\n3 {locations['b']}[10:29]\n4 {locations['a']}"
    expected = {"1": FRAMES["c"], "2": FRAMES["b"][:20], "3": FRAMES["b"][10:], "4": FRAMES["a"]}
    assert_holds(Corpus.open(scp(here, lines)), expected, backend)


def test_scp_paths_resolve_beside_it_then_here_then_by_name(here, monkeypatch):
    for folder in ("data", "my features"):
        (here / folder).mkdir()
    values = {name: np.full((1, 1), number, np.float32) for number, name in enumerate("abcd")}
    for name, path in zip("abcd", ["data/x.ark", "x.ark", "my features/x.ark", "data/moved.ark"], strict=True):
        write_ark(here / path, {name: values[name]})
    (here / "data/feats.scp").write_text("a x.ark:2\nc my features/x.ark:2\nd /old/cluster/moved.ark:2\n")
    corpus = Corpus.open("data/feats.scp")
    monkeypatch.chdir("/")
    assert_holds(corpus, {name: values[name] for name in "acd"})


def test_scp_lines_with_no_offset(here, locations):
    (here / "one.mat").write_bytes(binary_object(FRAMES["a"]))
    np.save("two.npy", FRAMES["b"])
    corpus = Corpus.open(scp(here, "c feats.ark\nx one.mat\ny two.npy[0:1]"))
    assert_holds(corpus, {"c": FRAMES["c"], "x": FRAMES["a"], "y": FRAMES["b"][:2]})
    assert_holds(Corpus.open("one.mat"), {"one": FRAMES["a"]})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("z feats.ark", "no offset.* no entry with this key"),
        ("z gone.ark:2", "can't find 'gone.ark'; tried"),
        ("z feats.ark:99999", "past the end"),
        ("z feats.ark:3", "no object starts at byte 3"),
        ("z", "only the key"),
        ("z touch ran |", "shell pipe"),
        ("z -", "standard input"),
    ],
)
def test_faulty_scp_lines(here, locations, line, message):
    path = scp(here, f"a {locations['a']}\n{line}\n")
    with pytest.raises(DataError, match=f"line 2, sequence 'z': .*{message}"):
        Corpus.open(path)
    with pytest.warns(DataWarning):
        assert list(Corpus.open(path, on_error="skip").skipped) == ["z"]
    assert not (here / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a s1\nb\n", "line 2: expected an id and a speaker"),
        ("a s1\na s2\n", "duplicate id 'a'"),
        ("a s1\n", "'b': it has no speaker"),
    ],
)
def test_faulty_speaker_lists(here, locations, text, message):
    (here / "utt2spk").write_text(text)
    with pytest.raises(DataError, match=message):
        Corpus.open("feats.ark", speakers="utt2spk")


def test_a_damaged_size_is_not_taken_for_the_end(here):
    damaged = b"\0BFM " + struct.pack("<bibi", 4, 99_999, 4, 5) + FRAMES["b"].tobytes()
    write_ark(here / "feats.ark", FRAMES | {"b": damaged})
    with pytest.raises(DataError, match=r"'b'.*runs over later entries"):
        Corpus.open("feats.ark", on_error="skip")


def test_labels_that_are_missing_because_their_file_is_cut(here, locations):
    (here / "ali.1.gz").write_bytes(gzip.compress(LABEL_TEXT.splitlines()[0].encode()))
    (here / "ali.2.gz").write_bytes(gzip.compress(LABEL_TEXT.split("\n", 1)[1].encode())[:-9])
    with pytest.raises(DataError, match=r"ali\.2\.gz is a truncated"):
        Corpus.open("feats.ark", labels="ali.*.gz")
    write_ark(here / "ali.ark", {"a": LABELS["a"], "other": binary_object(LABELS["b"])[:-3]})
    with pytest.raises(DataError, match=r"ali\.ark is truncated"):
        Corpus.open("feats.ark", labels="ali.ark")


def test_duplicates_in_any_guise(here):
    for name in ("1.ark", "2.ark"):
        write_ark(here / name, {"u": FRAMES["a"]})
    data = (here / "1.ark").read_bytes()
    (here / "twice").write_bytes(data * 2)
    (here / "cut").write_bytes(data + data[:-1])
    for frames in ("*.ark", scp(here, "u twice")):
        with pytest.raises(DataError, match="duplicate id"):
            Corpus.open(frames)
    with pytest.raises(DataError, match="duplicate id"):
        Corpus.open("cut", on_error="skip")


def test_one_moved_file_does_not_stand_in_for_two(here):
    np.save("f.npy", FRAMES["a"])
    with pytest.raises(DataError, match=r"already stands in for 's1/f\.npy'"):
        Corpus.open(scp(here, "a s1/f.npy\nb s2/f.npy"))
