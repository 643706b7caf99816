"""Installs the example of docs/formats.md as a package would."""

import gzip
import pickle
import re
import sys

import pytest

from streamer import Corpus, DataError
from streamer.formats import plugins
from tests.support.helpers import ROOT, assert_holds, labels_of

EXAMPLE = re.search(r"```python\n(# jsonl_frames.py\n.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)[1]
LINES = """\
{"id": "a", "frames": [[1, 2]], "labels": ["x"]}
{"id": "a", "frames": [[3, 4], [5, 6]], "labels": ["long", "x"]}
{"id": "b", "frames": [[7, 8]], "labels": ["x"]}
"""
FRAMES = {"a": [[1, 2], [3, 4], [5, 6]], "b": [[7, 8]]}


@pytest.fixture(autouse=True)
def installed(here, monkeypatch):
    info = here / "site/example-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: example\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[streamer.formats]\njsonl = jsonl_frames\nbroken = not_there\n")
    (here / "site/jsonl_frames.py").write_text(EXAMPLE)
    monkeypatch.syspath_prepend(here / "site")
    plugins._installed.cache_clear()
    yield
    plugins._installed.cache_clear()
    sys.modules.pop("jsonl_frames", None)


def test_frames_and_labels_come_in_pieces(here):
    (here / "all.jsonl").write_text(LINES)
    (here / "notes.txt").write_text("About these files.")
    corpus = Corpus.open(here, labels="all.jsonl", classes="sorted")
    assert labels_of(corpus) == {"a": [1, 0, 1], "b": [1]}
    assert b"jsonl_frames" not in pickle.dumps(corpus)
    assert_holds(pickle.loads(pickle.dumps(corpus)), FRAMES)


def test_gzip_a_key_and_no_id(here):
    (here / "u.gz").write_bytes(gzip.compress(b'{"id": null, "pitch": [1, 2]}'))
    assert_holds(Corpus.open("u.gz", key="pitch"), {"u": [1, 2]})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{oops", "the format 'jsonl' can't read .*all.jsonl: JSONDecodeError"),
        ('{"id": "b", "frames": [[1, 2, 3]]}', r"sequence 'b': a piece of shape \(1, 3\)"),
        ('{"id": "a", "frames": [[1, 2]]}', "duplicate id 'a'"),
        ('{"id": "c", "frames": ["text"]}', "expected numbers"),
        ('{"id": "c", "frames": [[[1]]]}', "expected frames by features"),
    ],
)
def test_what_a_reader_gives_is_checked(here, line, message):
    (here / "all.jsonl").write_text(LINES + line)
    with pytest.raises(DataError, match=message):
        Corpus.open("all.jsonl")


def test_a_broken_package_is_named_only_when_no_format_fits(here):
    (here / "noise").write_bytes(bytes(range(256)))
    with pytest.raises(DataError, match=r"no known format.*'broken' failed to load.*not_there"):
        Corpus.open("noise")
