import re
import tempfile
from pathlib import Path

import pytest

from streamer import Loader
from streamer.cli.demo import write_demo
from tests.support.helpers import GLOO_ON_LOOPBACK, ROOT, run_python

# Starts Ray on loopback, with no dashboard and no usage reports, and runs the script in it.
LOCAL_RAY = """
import runpy, sys, ray
folder, sys.argv = sys.argv[1], sys.argv[2:]
sys.path.insert(0, sys.argv[0].rpartition("/")[0])
ray.init("local", num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=folder,
         object_store_memory=100 << 20)
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    ray.shutdown()
"""
LOCAL_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps every address on loopback, on Linux too
    **GLOO_ON_LOOPBACK,
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_worker_niceness": "0",  # or other tests starve the workers
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
}


def losses(output):
    return list(map(float, re.findall(r"^epoch \d+: loss ([\d.]+)", output, re.MULTILINE)))


def test_ray_trains_on_two_workers(here):
    pytest.importorskip("ray.train")
    config = write_demo(here)
    config.write_text(config.read_text().replace("store:", "store:\n  budget: 4MiB").replace("window: 15", "stride: 5"))
    with tempfile.TemporaryDirectory() as folder:  # short, as the paths of its sockets must be
        # Without this file, Ray asks the metadata services of several clouds which one it is on.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        script = [ROOT / "scripts/train_ray.py", config, "--epochs=2"]
        result = run_python("-c", LOCAL_RAY, folder, *script, HOME=folder, **LOCAL_ONLY)
    assert result.returncode == 0, result.stderr
    first, second = losses(result.stdout)
    assert second < first
    assert result.stdout.count(f"over {Loader.from_yaml(config).num_samples:,} samples") == 2


def test_the_jax_example_learns(here, device):
    pytest.importorskip("jax")
    config = write_demo(here)
    config.write_text(config.read_text().replace("store:", f"store:\n  device: {device}"))
    result = run_python(ROOT / "scripts/train_jax.py", config, "--epochs=2")
    assert result.returncode == 0, result.stderr
    first, second = losses(result.stdout)
    assert second < first < 2


@pytest.mark.parametrize(("name", "configs"), [("torch", 2), ("jax", 1), ("ray", 1)])
def test_a_config_with_outputs_is_refused(here, name, configs):
    pytest.importorskip(name)
    Path("job.yaml").write_text("corpus: {frames: f.npz}\nloader: {outputs: {x: frames}}")
    result = run_python(ROOT / f"scripts/train_{name}.py", *["job.yaml"] * configs)
    assert (result.returncode, "job.yaml has `outputs`, but this script takes" in result.stderr) == (2, True)
