"""Whatever is done to a file, the outcome is data or one of our errors."""

import contextlib
import warnings

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Corpus, DataError
from tests.support.mutation import CASES, check, check_corpus, write_neighbours
from tests.support.writers import write_matlab

# What parsers treat specially, and numbers at the edges of their types.
TOKENS = [
    *(bytes([byte]) for byte in b'\0\4\n\r\t ,;.:=[]"#*-0129e\x80\xff'),
    *(b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\xff" * 4, bytes(4), b"9" * 20, b"nan", b"\xef\xbb\xbf", b"\0B"),
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 1 << 16), st.sampled_from([0, 1, 4, None]), st.sampled_from(TOKENS) | st.binary(max_size=3)
    ),
    min_size=1,
    max_size=4,
)


@pytest.fixture(params=CASES)
def case(request, here):
    if "csv" in request.param or request.param in ("parquet", "npy-records", "npz-records"):
        pytest.importorskip("pyarrow")
    if request.param == "safetensors":
        pytest.importorskip("safetensors")
    write_neighbours()
    return CASES[request.param]()


def test_cut_anywhere(case):
    assert check(case, case.data)
    step = 1 + len(case.data) // 100
    outcomes = [check(case, case.data[:size], load=False) for size in range(0, len(case.data), step)]
    assert not all(outcomes)


def test_mutated(case):
    @settings(max_examples=100)
    @given(EDITS)
    def mutate(edits):
        data = bytearray(case.data)
        for place, removed, token in edits:
            place %= len(data) or 1
            data[place : place + (len(token) if removed is None else removed)] = token
        check(case, bytes(data))

    mutate()


ARRAYS = st.sampled_from(
    [
        *(np.ones((5, 2)), np.arange(5), np.ones((2, 5), "f4"), np.ones((5, 0)), np.ones((1, 2, 2)), np.zeros(0, int)),
        *(np.array(values) for values in ([2, 3], [0, 2, 5], [[2, 2], [3, 3]], [2.5, np.nan], [-1, 6], [2**62] * 2)),
        *(np.array([b"a", b"b"]), np.array([b"a", b"a"]), np.array([True, False]), np.array(5), np.array(b"word")),
    ]
)
NAMES = [
    *("frames", "labels", "lengths", "offsets", "ids", "length", "other", "u/x", "u/y", "v/x", "u/lengths"),
    *("inputs", "seqLengths", "seqTags", "targets/data/classes", "targets/labels/classes", "targets/size"),
]


def check_container(path):
    for labels in (None, path):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(DataError):
            check_corpus(Corpus.open(path, labels=labels, on_error="skip"), load=False)


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(NAMES), ARRAYS, max_size=5), st.sampled_from([{}, {"inputs", "seqLengths"}]))
def test_any_arrays_under_the_names_that_layouts_know(here, arrays, also):
    with h5py.File("f.h5", "w") as file:
        file.update({name: np.arange(5) if name == "inputs" else [2, 3] for name in also} | arrays)
    check_container("f.h5")


VARIABLES = st.recursive(
    ARRAYS.filter(lambda array: array.dtype.kind in "if") | st.sampled_from(["word", ""]),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2)
        | st.dictionaries(st.sampled_from("xy"), inner, min_size=1)
        | st.tuples(*[st.fixed_dictionaries({"x": inner, "y": inner})] * 2)
    ),
    max_leaves=5,
)


@settings(max_examples=80)
@given(st.dictionaries(st.sampled_from(["X", "Y", "lengths", "s"]), VARIABLES, max_size=3))
def test_any_matlab_variables(here, variables):
    check_container(write_matlab("f.mat", variables))
