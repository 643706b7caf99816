import os
import shutil

import hypothesis
import pytest

from streamer.kernels.cuda import CudaKernels
from tests.support.emulation import HostRuntime
from tests.support.helpers import ROOT, SHARED_DATA, has_gpu

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")

# Test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

GPU = pytest.param("cuda", marks=pytest.mark.gpu)


def pytest_collection_modifyitems(items):
    # Whole training jobs come first. At the end, one worker would run them while the others stood idle.
    items.sort(key=lambda item: item.path.parent.name not in ("scripts", "trainers"))
    for item in items:
        if item.get_closest_marker("gpu") and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="there is no GPU"))


@pytest.fixture(autouse=True)
def single_process(monkeypatch):
    of_clusters = [name for name in os.environ if name.startswith(("SLURM_", "OMPI_COMM_", "PMI_", "MPI_", "MV2_"))]
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "NODE_RANK", *of_clusters):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return request.param


@pytest.fixture(params=["native", "torch"])
def framework(request):
    return request.param


@pytest.fixture(params=["native", "torch", "jax"])
def any_framework(request):
    if request.param == "jax":
        pytest.importorskip("jax")
    return request.param


@pytest.fixture
def emulated(monkeypatch):
    """Makes the device `cpu` run the CUDA source."""
    if not shutil.which("g++"):
        pytest.skip("running the CUDA source on the host needs g++")
    for module in ("loading", "data"):
        monkeypatch.setattr(f"streamer.store.{module}.kernels_for", lambda device: CudaKernels(HostRuntime()))
    return "cpu"


@pytest.fixture(params=["cpu", "emulated", GPU])
def backend(request):
    """A device name, for each implementation of the kernels."""
    return request.getfixturevalue("emulated") if request.param == "emulated" else request.param


@pytest.fixture(params=["emulated", GPU])
def cuda_backend(request):
    """For comparing the CUDA source with the CPU's kernels."""
    return request.getfixturevalue("emulated") if request.param == "emulated" else request.param


def _shared(name):
    if not (SHARED_DATA / name).is_dir():
        pytest.skip(f"the real files in ../shared/data/{name} are not here")
    return SHARED_DATA / name


@pytest.fixture
def fsdd():
    return _shared("fsdd")


@pytest.fixture
def fsdd_configs(fsdd, tmp_path_factory):
    """A copy of configs/, with the real files as its `../data`."""
    checkout = tmp_path_factory.mktemp("checkout")
    (checkout / "data").symlink_to(fsdd.parent)
    return shutil.copytree(ROOT / "configs", checkout / "configs")


@pytest.fixture
def public():
    return _shared("public")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes small files take the paths of large ones: many blocks, cut records, several threads."""
    monkeypatch.setattr("streamer.store.reading.reader.BLOCK_BYTES", 6000)
    monkeypatch.setattr("streamer.store.reading.reader.READ_BYTES_A_THREAD", 100)
