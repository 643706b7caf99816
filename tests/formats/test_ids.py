import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from streamer.corpus import matching
from tests.support.helpers import assert_holds, labels_of
from tests.support.kaldi import text_ark, write_ark

A, B = np.float32([[1], [2]]), np.float32([[3], [4]])


def write_scp(here, places):
    (here / "x.scp").write_text("".join(f"{id} {place}\n" for id, place in places.items()))


def test_files_of_one_name_get_their_folders(here):
    for folder, value in (("pump", 1), ("valve", 2)):
        (here / folder).mkdir()
        (here / folder / "0.csv").write_text(f"x,y\n{value},{value}\n5,0\n")
        (here / folder / "0.txt").write_text(f"0 {value}\n")
        np.save(here / folder / "0.npy", [value, value])
    corpus = Corpus.open("*/*.csv", label_column="y", tracks={"t": "*/*.npy"})
    assert_holds(corpus, {"pump/0": [1, 5], "valve/0": [2, 5]})
    assert labels_of(corpus) == {"pump/0": [1, 0], "valve/0": [2, 0]}
    assert corpus.read("valve/0", "t").tolist() == [[2], [2]]
    assert labels_of(Corpus.open(["pump", "valve"], labels="*/*.txt")) == {"pump/0": [0, 1], "valve/0": [0, 2]}

    (here / "pump/0.npy").write_bytes(b"")
    with pytest.warns(DataWarning, match="'pump/0'"):
        assert Corpus.open("*/*.npy", on_error="skip").ids == ["valve/0"]


def test_ids_that_do_not_clash_stay(here):
    for folder, key in (("p", "feats"), ("q", "u")):
        (here / folder).mkdir()
        write_ark(here / folder / "feats.ark", {key: A})
    assert Corpus.open("*/feats.ark").ids == ["feats", "u"]


@pytest.mark.parametrize("name", ["u.npy", "u.csv"])
def test_a_file_listed_twice(here, name):
    np.save("u.npy", A) if name == "u.npy" else (here / name).write_text("x\n1\n")
    with pytest.raises(DataError, match=f"{name} is listed twice"):
        Corpus.open([here, name])


@pytest.mark.parametrize("path", ["x.scp", "scp:x.scp"])
def test_a_kaldi_key_may_hold_an_equals_sign(here, path):
    write_scp(here, write_ark(here / "x.ark", {"snr=5_u1": A, "u2": B}))
    assert_holds(Corpus.open(path), {"snr=5_u1": A, "u2": B})
    np.save("my u.npy", A)
    write_scp(here, {"snr=5_u1": "my u.npy"})
    assert Corpus.open(path).ids == ["snr=5_u1"]
    (here / "x.scp").write_text("u1=my u.npy\n")
    assert Corpus.open(path).ids == ["u1"]


@pytest.mark.parametrize("is_text", [False, True])
def test_an_archive_rewritten_in_another_order(here, is_text):
    def write(entries):
        if not is_text:
            return write_ark(here / "x.ark", entries)
        (here / "x.ark").write_text(text := text_ark(entries))
        return {key: f"x.ark:{text.index(key) + 3}" for key in entries}

    write_scp(here, write({"aa": A, "bb": B, "cc": A}))
    write({"bb": B, "aa": A, "cc": A})
    with pytest.raises(DataError, match=r"'aa': its offset in .*x.ark is that of the key 'bb'"):
        Corpus.open("x.scp")
    with pytest.warns(DataWarning, match="2 faulty"):
        assert Corpus.open("x.scp", on_error="skip").ids == ["cc"]


def test_an_scp_may_rename(here):
    first, second = write_ark(here / "x.ark", {"u1": A, "u2": B}).values()
    for ids in (["2", "1"], ["sp-u1", "sp-u2"], ["u1", "new"]):
        write_scp(here, dict(zip(ids, [first, second], strict=True)))
        assert_holds(Corpus.open("x.scp"), dict(zip(ids, [A, B], strict=True)))
    write_scp(here, {"u1": second, "u2": second})
    assert_holds(Corpus.open("x.scp"), {"u1": B, "u2": B})
    write_scp(here, {"u0": first, "u1": second})
    with pytest.warns(DataWarning, match="'u0'.* the key 'u1'"):
        assert_holds(Corpus.open("x.scp"), {"u0": A, "u1": B})


@pytest.mark.parametrize(
    ("id", "pattern"), [("s{}/u", "/data/s{}/u"), ("s{}/u", "s{}/*"), ("u{}_mic", "u{}_*"), ("x/s{}/u", "x/*{}/?")]
)
def test_an_mlf_is_matched_without_trying_every_pattern(here, monkeypatch, id, pattern):
    numbers, tried, fits = range(100, 300), [], matching._fits
    monkeypatch.setattr(matching, "_fits", lambda *pair: tried.append(pair) or fits(*pair))
    write_ark(here / "x.ark", {id.format(n): A for n in numbers})
    (here / "x.mlf").write_text("#!MLF!#\n" + "".join(f'"{pattern.format(n)}.lab"\n{n}\n{n}\n.\n' for n in numbers))
    assert labels_of(Corpus.open("x.ark", labels="x.mlf")) == {id.format(n): [n, n] for n in numbers}
    assert len(tried) <= 2 * len(numbers)
