import pickle
import warnings

import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of

HEADER = "# A comment\n@problemName Walks\n@timeStamps false\n@dimensions 2\n@classLabel true 2 1\n@data\n"
FIRST = [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_frames_and_the_declared_classes(here, encoding, end):
    (here / "x.ts").write_text("# long\n" * 700 + HEADER + "1,2,3:4,5,6:1\n\n7:8e1:2", encoding, newline=end)
    corpus = pickle.loads(pickle.dumps(Corpus.open("x.ts")))
    assert_holds(corpus, {"0": FIRST, "1": [[7, 80]]})
    assert (list(corpus.class_names), labels_of(corpus)) == (["2", "1"], {"0": [1, 1, 1], "1": [0]})


def test_a_bare_file(here):
    (here / "x.ts").write_text("@data\n1,2,3:4,5,6:a\n")
    corpus = Corpus.open("x.ts")
    assert_holds(corpus, {"0": FIRST})
    assert list(corpus.class_names) == ["a"]


def test_targets_gaps_and_several_files(here):
    (here / "p.ts").write_text("@targetLabel true\n@data\n1,?,3:0.5\n")
    (here / "q.ts").write_text("@targetLabel true\n@data\n4,5:2\n")
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        corpus = Corpus.open(here, missing="split")
    assert_holds(corpus, {"p/0/0": [1], "p/0/1": [3], "q/0": [4, 5]})
    assert labels_of(corpus) == {"p/0/0": [[0.5]], "p/0/1": [[0.5]], "q/0": [[2], [2]]}


def test_no_labels(here):
    (here / "x.ts").write_text("@classLabel false\n@data\n1:2\n")
    assert Corpus.open("x.ts")["0"][1] is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,2:3:1", "line 7: its features have different lengths"),
        (HEADER + "1,2:1", "line 7: expected 2 features and a label"),
        (HEADER + "1,x:3,4:1", "line 7: expected a number, found 'x'"),
        (HEADER + "1:2:3", "line 7: its label '3' isn't among"),
        ("@equalLength true\n@seriesLength 3\n@data\n1,2", "it has 2 frames, but"),
        ("@timeStamps true\n@data\n(0,1),(1,2)", "time_column"),
        (HEADER, "nothing after it"),
    ],
)
def test_faults(here, text, message):
    (here / "x.ts").write_text(text)
    with pytest.raises(DataError, match=f"x.ts.*{message}"):
        Corpus.open("x.ts")
