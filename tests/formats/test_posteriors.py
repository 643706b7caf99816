import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning, Loader
from tests.support.helpers import host, labels_of, named_sequences
from tests.support.kaldi import write_ark
from tests.support.writers import binary_posteriors, text_posteriors

POSTERIORS = {"a": [[(0, 0.25), (2, 0.75)], [], [(1, 0.5), (1, 0.5)]], "b": [[(3, 1)]], "c": [[], []]}
DENSE = {"a": [[0.25, 0, 0.75, 0], [0, 0, 0, 0], [0, 1, 0, 0]], "b": [[0, 0, 0, 1]], "c": [[0] * 4] * 2}


@pytest.fixture(params=[binary_posteriors, text_posteriors])
def write(request, here):
    write_ark(here / "feats.ark", named_sequences([3, 1, 2]))
    return lambda entries: write_ark(here / "post", {id: request.param(each) for id, each in entries.items()})


def test_posteriors_are_soft_targets(here, write):
    locations = write(POSTERIORS)
    (here / "post.scp").write_text("".join(f"{id} {location}\n" for id, location in locations.items()))
    for labels in ("post", "post.scp"):
        assert labels_of(Corpus.open("feats.ark", labels=labels)) == DENSE
    corpus = Corpus.open("feats.ark", labels="post", classes=6)
    y = host(Loader(corpus.load(device="cpu"), shuffle=False).batch(0)[1])
    assert y.tolist() == [[*row, 0, 0] for rows in DENSE.values() for row in rows]


def test_as_kaldi_writes_them(here):
    kaldi = pytest.importorskip("kaldi_native_io")
    random = np.random.default_rng(0)
    dense = np.float32(random.random((300, 7)) * (random.random((300, 7)) < 0.4))
    write_ark(here / "feats.ark", named_sequences([300]))
    with kaldi.PosteriorWriter("ark:post") as writer:
        writer.write("a", [[(int(c), float(row[c])) for c in np.flatnonzero(row)] for row in dense])
    np.testing.assert_array_equal(Corpus.open("feats.ark", labels="post")["a"][1], dense)


@pytest.mark.parametrize(
    ("pair", "classes", "message"),
    [
        ((4, 1), 4, "class 4 at frame 0 is out of range"),
        ((-1, 1), None, "class -1 at frame 0"),
        ((2**31 - 1, 1), None, "classes from 0 to 1,048,575"),
        ((3, float("nan")), None, "expected finite labels"),
    ],
)
def test_faults_stay_with_their_sequence(write, pair, classes, message):
    write(POSTERIORS | {"b": [[pair]]})
    with pytest.warns(DataWarning, match=f"sequence 'b': .*{message}"):
        assert Corpus.open("feats.ark", labels="post", classes=classes, on_error="skip").ids == ["a", "c"]


def test_posteriors_cut_anywhere_are_never_misread(here, write):
    write({"b": POSTERIORS["b"], "a": POSTERIORS["a"]})
    data = (here / "post").read_bytes().rstrip()
    for size in range(data.index(b"a ") + 3, len(data)):
        (here / "cut").write_bytes(data[:size])
        with pytest.raises(DataError, match="cut"):
            Corpus.open("feats.ark", labels="cut")


def test_posteriors_are_no_frames_and_do_not_mix_with_alignments(here, write):
    write(POSTERIORS)
    with pytest.raises(DataError, match="can only be `labels`"):
        Corpus.open("post")
    write_ark(here / "mixed", {"a": binary_posteriors(POSTERIORS["a"]), "b": [0], "c": [1, 2]})
    with pytest.raises(DataError, match="'a': found posteriors, but the other sequences have none"):
        Corpus.open("feats.ark", labels="mixed")
