import inspect

import numpy as np
import pytest
import torch

import streamer
from streamer import ConfigError, Corpus, Loader
from streamer.config import LoaderOptions, StoreOptions
from tests.support.helpers import run_python

CORPUS = Corpus.from_arrays([range(9)])


def test_importing_loads_no_framework():
    frameworks = {"cupy", "torch", "jax", "numba", "ml_dtypes"}
    code = f"import sys, streamer.cli.commands; print(sorted({frameworks} & set(sys.modules)))"
    assert run_python("-c", code).stdout == "[]\n"


def test_errors_share_a_base():
    for error in (streamer.ConfigError, streamer.DataError):
        assert error.__bases__ == (streamer.StreamerError, ValueError)
    assert issubclass(streamer.DeviceError, streamer.StreamerError)


def test_signatures_show_the_options():
    assert inspect.signature(Loader).parameters["batch_size"].default == 256
    assert inspect.signature(CORPUS.load).parameters["device"].default == "auto"
    assert inspect.signature(Corpus.open).parameters["label_trim"].default == (0, 0)


def test_natural_spellings():
    options = LoaderOptions.checked(
        {"batch_size": np.int32(8), "window": [np.int64(1), 2], "dtype": torch.bfloat16, "seed": np.uint64(2**63)}
    )
    assert (options.batch_size, options.window, options.dtype, options.seed) == (8, (1, 2), "bfloat16", 2**63)
    options = StoreOptions.checked({"device": torch.device("cuda", 1), "dtype": np.float16})
    assert (options.device, options.dtype) == ("cuda:1", "float16")


@pytest.mark.parametrize(
    ("budget", "size"), [("8GiB", 8 << 30), ("1.5 mib", 3 << 19), ("2GB", 2 * 10**9), (4096, 4096), (1e9, 10**9)]
)
def test_sizes(budget, size):
    assert StoreOptions.checked({"budget": budget}).budget == size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batchsize": 1}, "unknown option 'batchsize'. Did you mean 'batch_size'"),
        ({"batch_size": 0}, "batch_size: .*found 0"),
        ({"batch_size": True}, "batch_size: expected a number"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"window": 0}, "window"),
        ({"window": (1, -1)}, "window"),
        ({"window": (1, 2, 3)}, "window"),
        ({"window": 10**9}, "window reaches"),
        ({"dropout": 1}, "dropout: expected less than 1"),
        ({"dropout": float("nan")}, "dropout"),
        ({"edge": "reflect"}, "edge: expected 'repeat', 'zero', 'wrap' or 'drop', found 'reflect'"),
        ({"dtype": "int8"}, "dtype"),
        ({"seed": -1}, "seed"),
        ({"rank": 2, "world_size": 2}, "rank must be below world_size"),
        ({"rank": 0, "world_size": 10}, "9 samples can't be dealt to 10 ranks"),
    ],
)
def test_wrong_loader_options(options, message):
    with pytest.raises(ConfigError, match=message):
        Loader(CORPUS, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "device: expected 'auto'"),
        ({"dtype": "float64"}, "dtype"),
        ({"budget": "lots"}, "budget"),
        ({"budget": 0}, "budget"),
        ({"transforms": {"deltas": 2}}, "expected a list"),
        ({"transforms": ["deltas"]}, "transforms.0: expected a mapping"),
        ({"transforms": [{"normalise": "global"}]}, "Did you mean 'normalize'"),
        ({"transforms": [{"normalize": "utterance"}]}, "'global', 'speaker' or 'sequence'"),
        ({"transforms": [{"deltas": {"ordr": 1}}]}, "transforms.0.deltas: .*Did you mean 'order'"),
        ({"transforms": [{"deltas": 2, "normalize": "global"}]}, "each entry is one transform"),
    ],
)
def test_wrong_store_options(options, message):
    with pytest.raises(ConfigError, match=message):
        CORPUS.load(**options)
