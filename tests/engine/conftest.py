import shutil

import pytest

from streamer.engine import Engine
from tests.engine.support import emulated_backend

GPU = pytest.mark.gpu


@pytest.fixture
def make_engine(monkeypatch):
    """Takes `cpu`, `cuda`, or `emulated` for the CUDA source on the host."""

    def make(backend, dtype="float32", seed=0):
        if backend != "emulated":
            return Engine(backend, dtype, seed)
        if not shutil.which("g++"):
            pytest.skip("running the CUDA source on the host needs g++")
        with monkeypatch.context() as patch:
            patch.setattr("streamer.engine.arrays.backend_for", emulated_backend)
            return Engine("cpu", dtype, seed)

    return make


@pytest.fixture(
    params=[
        "cpu-float32",
        "cpu-float64",
        "emulated-float32",
        pytest.param("cuda-float32", marks=GPU),
        pytest.param("cuda-float64", marks=GPU),
    ]
)
def engine(request, make_engine):
    return make_engine(*request.param.split("-"))


@pytest.fixture(params=["float32", "float64"])
def cuda_engine(request, make_engine, cuda_backend):
    return make_engine(cuda_backend, request.param)


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=GPU)])
def cuda_backend(request):
    return request.param
