import os
import resource
import weakref
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, write_scores
from tests.support.helpers import assert_holds, assert_identical, random_sequences

SCORES = dict(zip(["z", "é-1", "a:2[0]", "10"], random_sequences((4, 1, 30, 2), 5), strict=True))
ONES = np.ones((2, 3))

either_format = pytest.mark.parametrize("path", ["out.ark", "out.h5"])


def files():
    return {name: Path(name).read_bytes() for name in os.listdir()}


@pytest.mark.parametrize(("path", "written"), [("a b.ark", "a b.scp"), ("x.scp", "x.ark"), ("x.H5", "x.H5")])
def test_a_corpus_reads_them_back(here, path, written):
    write_scores(here / path, iter(SCORES.items()))
    assert set(os.listdir()) == {path, written}
    for name in os.listdir():
        assert_holds(Corpus.open(name), SCORES)


def test_kaldi_reads_them_from_any_folder(here):
    kaldi = pytest.importorskip("kaldi_native_io")
    scores = SCORES | {"log": np.float32([[-np.inf, np.nan]]), "none": np.ones((0, 5))}
    write_scores("out.ark", scores)
    with kaldi.FloatMatrixWriter("ark:theirs.ark") as writer:
        for id, matrix in scores.items():
            writer.write(id, np.float32(matrix if matrix.size else np.ones((0, 0))))
    assert Path("out.ark").read_bytes() == Path("theirs.ark").read_bytes()
    os.chdir("/")
    with kaldi.RandomAccessFloatMatrixReader(f"scp:{here}/out.scp") as reader:
        for id in reversed(SCORES):
            assert_identical(reader[id], SCORES[id])


def test_plain_h5py_reads_them(here):
    write_scores("out.h5", SCORES | dict.fromkeys(["features", "with space"], SCORES["z"]))
    with h5py.File("out.h5") as root:
        assert dict(root.attrs) == {"format": "streamer-scores", "version": 1}
        assert_identical(root["z"][:], SCORES["z"])
    assert Corpus.open("out.h5", key="/").ids == [*SCORES, "features", "with space"]


def test_any_array_will_do(here):
    values = np.arange(6).reshape(3, 2).T
    kinds = [values, values.astype(">f8"), values.astype(ml_dtypes.bfloat16), values.tolist()]
    write_scores("out.ark", enumerate(kinds))
    assert_holds(Corpus.open("out.scp"), dict.fromkeys("0123", values))


def test_torch_tensors(here, device):
    torch = pytest.importorskip("torch")
    values = torch.arange(6.0, device=device, requires_grad=True).reshape(3, 2).T
    write_scores("out.ark", {"a": values, "b": values.bfloat16(), "c": values.long()})
    assert_holds(Corpus.open("out.scp"), dict.fromkeys("abc", values.tolist()))


@pytest.mark.parametrize("module", ["jax.numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_other_frameworks(here, module):
    values = pytest.importorskip(module).asarray(np.float16([[1, 2], [3, 4]]))
    write_scores("out.ark", {"a": values})
    assert_holds(Corpus.open("out.scp"), {"a": [[1, 2], [3, 4]]})


@either_format
def test_matrices_are_not_kept(here, path):
    alive = weakref.WeakValueDictionary()

    def items():
        for number in range(20):
            assert len(alive) <= 2
            alive[number] = matrix = np.full((2, 2), number, np.float32)
            yield f"u{number}", matrix

    write_scores(path, items())
    assert len(Corpus.open(path)) == 20


@either_format
@pytest.mark.parametrize(
    ("item", "message"),
    [
        (("a", ONES), "duplicate id 'a'"),
        (("", ONES), "1 to 1,000 bytes"),
        (("b" * 1001, ONES), "1 to 1,000 bytes"),
        (("b\0", ONES), "can't write the id"),
        (("\udc80", ONES), "can't write the id"),
        (("b", ONES, None), r"pairs, found \(str, ndarray, NoneType\)"),
        ((ONES, "b"), "pairs"),
        (("b", ONES[0]), r"'b'.*shape \(3,\)"),
        (("b", ONES[None]), "shape"),
        (("b", ONES * 1j), "complex"),
        (("b", [[1], [1, 2]]), "'b'"),
        (("b", [["x"]]), "expected numbers"),
    ],
)
def test_a_refusal_leaves_the_old_files(here, path, item, message):
    write_scores(path, SCORES)
    before = files()
    with pytest.raises(DataError, match=message):
        write_scores(path, [("a", ONES), item])
    assert files() == before


@pytest.mark.parametrize(("path", "id"), [("o.ark", "a b"), ("o.ark", "a\n"), ("o.h5", "a/b"), ("o.h5", ".")])
def test_ids_that_one_format_cannot_hold(here, path, id):
    with pytest.raises(DataError, match="can't write the id"):
        write_scores(path, {id: ONES})


@either_format
@pytest.mark.parametrize("error", [FileNotFoundError(2, "no model"), KeyboardInterrupt()])
def test_the_caller_s_errors_pass_unchanged(here, path, error):
    def items():
        yield "a", ONES
        raise error

    with pytest.raises(type(error)) as caught:
        write_scores(path, items())
    assert (caught.value, files()) == (error, {})


@either_format
def test_a_full_disk_leaves_the_old_files(here, path):
    write_scores(path, SCORES)
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(DataError, match=f"can't write .*{path}: File too large"):
            write_scores(path, ((number, np.ones((100, 100))) for number in range(100)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files() == before


@pytest.mark.parametrize(
    ("path", "items", "error", "message"),
    [
        ("out.txt", SCORES, ConfigError, ".ark or .scp"),
        (None, SCORES, ConfigError, "path"),
        ("a\nb.ark", SCORES, ConfigError, "line break"),
        ("out.ark", None, ConfigError, "pairs"),
        ("out.ark", [], DataError, "no scores"),
        ("gone/out.h5", SCORES, DataError, "no folder gone"),
    ],
)
def test_mistakes(here, path, items, error, message):
    with pytest.raises(error, match=message):
        write_scores(path, items)
    assert not files()
