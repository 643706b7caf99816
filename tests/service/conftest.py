import sys
import warnings
from contextlib import closing

import pytest

from streamer import DataWarning
from streamer.config import read_job
from streamer.loader.from_config import load_job
from tests.cli.conftest import command as command

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture(scope="module", autouse=True)
def sockets(tmp_path_factory):
    """The module's own directory, so that no test meets the user's servers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STREAMER_RUNTIME_DIR", str(path := tmp_path_factory.mktemp("run") / "sockets"))
        yield path


def _processes():
    from tests.service.processes import Processes

    with closing(Processes()) as started:
        yield started


processes = pytest.fixture(_processes, name="processes")
module_processes = pytest.fixture(_processes, name="module_processes", scope="module")


@pytest.fixture(scope="session")
def load_privately():
    def load(config, device="cpu"):
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            return load_job(read_job(config, [f"store.device={device}"]))

    return load
