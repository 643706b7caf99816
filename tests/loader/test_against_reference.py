"""Every option, on every implementation of the kernels, bit for bit against plain loops."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Corpus, DataError, DataWarning, Loader
from tests.support.helpers import as_pair, assert_same_batch, host, random_sequences
from tests.support.reference import DTYPES, Reference

CLASSES = 5


@st.composite
def cases(draw):
    def choice(*values):
        return draw(st.sampled_from(values))

    kind = choice("classes", "classes", "dense", "none")
    targets = {"classes": ("auto", "one_hot", "index"), "dense": ("auto", "dense"), "none": ("auto",)}[kind]
    data = {
        "lengths": draw(st.lists(st.integers(1, 40), min_size=1, max_size=5)),
        "width": choice(1, 2, 3, 4, 8, 13, 24),
        "kind": kind,
        "stored": choice("float32", "float32", "float16", "bfloat16"),
    }
    options = {
        "batch_size": choice(1, 3, 8, 16, 37, 256),
        "window": draw(st.integers(1, 9) | st.tuples(st.integers(0, 5), st.integers(0, 5))),
        "dilation": choice(1, 1, 2, 3),
        "edge": choice("repeat", "zero", "wrap", "drop"),
        "stride": choice(1, 1, 2, 5),
        "trim": choice(0, 0, 1, 3),
        "select": choice("all", "all", "boundaries") if kind == "classes" else "all",
        "targets": choice(*targets, *targets, "frames", "none"),
        "target_frames": choice(1, 1, 2, 5),
        "target_offset": choice(None, None, -4, 0, 3),
        "dropout": choice(0, 0.1, 0.5, 1e-6),
        "shuffle": choice(True, True, False),
        "seed": choice(0, 7, 2**64 - 1, 2**40),
        "drop_last": choice(False, False, True),
        "dtype": choice("float32", "float32", "float16", "bfloat16", "float64"),
        "layout": choice("flat", "time", "channels", "columns"),
        "framework": choice("native", "torch"),
    }
    return data, options, choice(0, 1, 2**32 - 1)


def build(device, lengths, width, kind, stored, **options):
    frames = random_sequences(lengths, width)
    random = np.random.default_rng(1)
    labels = {
        "classes": [np.repeat(random.choice([*range(CLASSES), -100], length), 3)[:length] for length in lengths],
        "dense": random_sequences(lengths, 6, seed=2),
        "none": None,
    }[kind]
    classes = CLASSES if kind == "classes" else None
    store = Corpus.from_arrays(frames, labels=labels, classes=classes).load(device=device, dtype=stored)
    return store, Reference([sequence.astype(DTYPES[stored]) for sequence in frames], labels, classes, **options)


def check(device, data, options, epoch=0):
    store, reference = build(device, **data, **options)
    count, size = len(reference.samples), options["batch_size"]
    if not count:
        with pytest.raises(DataError, match="no sequence gives a sample"):
            Loader(store, **options)
        return
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        loader = Loader(store, **options)
        loader.set_epoch(epoch)
        batches = list(loader)

    steps = count // size if options.get("drop_last") else -(-count // size)
    assert (loader.num_samples, len(loader), len(batches)) == (count, steps, steps)
    for k, batch in enumerate(batches):
        places = range(k * size, min((k + 1) * size, count))
        assert_same_batch(batch, reference.batch(places, epoch))
        for array in filter(lambda array: array is not None, as_pair(batch)):
            assert host(array).flags["F" if options.get("layout") == "columns" else "C"]
        if k in (0, steps - 1):
            assert_same_batch(loader.batch(k), batch)
            frames = [reference.frame_numbers(reference.sample_at(place, epoch)) for place in places]
            assert loader.index_matrix(k).tolist() == frames
    for number, (id, x, y) in enumerate(loader.sequences()):
        assert id == str(number)
        assert_same_batch((x, y), reference.sequence(number))
    assert number == len(data["lengths"]) - 1


@settings(max_examples=400)
@given(cases())
def test_numba_kernels(case):
    check("cpu", *case)


@settings(max_examples=40)
@given(cases())
def test_cuda_source_on_the_host(emulated, case):
    check(emulated, *case)


@pytest.mark.gpu
@pytest.mark.parametrize("share", range(4))
def test_cuda_kernels(share):
    @settings(max_examples=40)
    @given(st.lists(cases(), min_size=share + 1, max_size=share + 1))
    def run(drawn):
        check("cuda", *drawn[-1])

    run()


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (123, {"window": 15, "target_frames": 15}),
        (1024, {"window": 21}),
        (1023, {"window": 21, "layout": "channels", "edge": "zero"}),
        (512, {"window": 3, "targets": "frames", "target_frames": 40, "layout": "channels", "dtype": "float64"}),
    ],
)
def test_samples_as_large_as_a_block_or_larger(backend, width, options):
    data = {"lengths": [44, 2], "width": width, "kind": "classes", "stored": "float32"}
    check(backend, data, {"batch_size": 5, "stride": 4, "dropout": 0.25, **options})


def test_many_tiny_samples(backend):
    data = {"lengths": [1] * 30 + [2500] + [2] * 30, "width": 1, "kind": "classes", "stored": "float16"}
    check(backend, data, {"batch_size": 1200, "dropout": 0.5, "targets": "index", "dtype": "float16"})
