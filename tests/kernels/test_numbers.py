"""Conversions between float types, over every 16-bit value and every rounding boundary."""

import numpy as np
import pytest

from streamer import Corpus, Loader
from tests.support.helpers import assert_identical
from tests.support.reference import DTYPES


def through(values, device, stored="float32", **options):
    store = Corpus.from_arrays([values.reshape(-1, 2)]).load(device=device, dtype=stored)
    return Loader(store, batch_size=len(values), shuffle=False, **options).batch(0).ravel()


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_rounds_to_nearest_even(backend, name):
    half = DTYPES[name]
    exact = np.arange(0x7C00 if name == "float16" else 0x7F80, dtype=np.uint16).view(half).astype(np.float32)
    ties = exact[:-1] + (exact[1:] - exact[:-1]) / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))])
    values = np.concatenate([values, -values])
    assert_identical(through(values, backend, dtype=name), values.astype(half))
    assert_identical(through(values, backend, stored=name), values.astype(half).astype(np.float32))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_denormals_survive_dropout(backend, dtype):
    values = np.full(64, 1e-41, np.float32)
    kept = through(np.ones(64), backend, dropout=0.5, dtype=dtype)
    assert_identical(
        through(values, backend, dropout=0.5, dtype=dtype), values * (kept.get() if backend == "cuda" else kept)
    )
