import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

from tests.support.helpers import ROOT, run_python


def streamer(*arguments, **options):
    return run_python("-m", "streamer", *arguments, **options)


@pytest.fixture
def config(here):
    np.savez("f.npz", a=np.ones((10, 2)), b=np.ones((3, 2)))
    (here / "job.yaml").write_text("corpus: {frames: f.npz}\nloader: {batch_size: 4, layout: columns}\nepochs: 5\n")
    return "job.yaml"


def test_json_is_all_that_stdout_holds(config, device):
    result = streamer(
        "run",
        config,
        "--json",
        "--epochs",
        2,
        "--device",
        device,
        "--set",
        "loader.window=5",
        "--set",
        "loader.edge=drop",
    )
    report = json.loads(result.stdout)
    assert list(report) == ["device", "sequences", "frames", "load_seconds", "epochs"]
    assert (report["device"].partition(":")[0], report["sequences"], report["frames"]) == (device, 2, 13)
    assert [epoch | {"seconds": epoch["seconds"] > 0} for epoch in report["epochs"]] == [
        {"samples": 6, "batches": 2, "seconds": True}
    ] * 2
    assert result.stderr.startswith("warning: 1 sequence gave no sample")


def test_a_terminal_gets_progress_bars(config):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "streamer", "run", os.path.abspath(config), "--device", "cpu"]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, pytest.raises(OSError):  # noqa: PT011, PT012
            while True:
                shown += file.read(4096)
        assert b"epoch 5: 13 samples in 4 batches" in process.stdout.read()
    assert b"loading" in shown
    assert b"epoch 5/5" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "gone.yaml"], "can't read the config gone.yaml"),
        (["run", "f.npz"], "f.npz is not a YAML"),
        (["run", "job.yaml", "--set", "loader.windw=3"], "Did you mean 'window'"),
        (["run", "job.yaml", "--set", "window"], "such as loader.window=21"),
        (["run", "job.yaml", "--set", "corpus.frames=job.yaml"], "no Kaldi archive or scp"),
        (["run", "job.yaml", "--set", 'corpus.frames="\\e[31m"'], "\\x1b[31m"),
        (["run", "job.yaml", "--device", "cuda:99"], "cuda:99"),
        (["run", "job.yaml", "--device", "["], "device"),
        (["run", "job.yaml", "--epochs", "-1"], "--epochs"),
        (["demo", "job.yaml"], "can't write to job.yaml"),
    ],
)
def test_a_mistake_exits_2_with_a_message(config, arguments, message):
    result = streamer(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_the_demo_runs_and_keeps_edits(here):
    first = streamer("demo")
    assert "synthetic" in first.stderr
    assert "epoch 3: " in first.stdout
    config = here / "streamer-demo/train.yaml"
    config.write_text(config.read_text().replace("epochs: 3", "epochs: 1"))
    assert len(json.loads(streamer("demo", "--json").stdout)["epochs"]) == 1


def test_the_demo_overwrites_nothing(here):
    (here / "utt2spk").write_text("mine")
    assert streamer("demo", ".").returncode == 2
    assert {path.name: path.read_text() for path in here.iterdir()} == {"utt2spk": "mine"}


def test_the_spoken_digits(fsdd, device):
    lines = streamer("run", ROOT / "configs/fsdd-train.yaml", "--device", device).stdout.splitlines()
    assert lines[0].startswith("loaded 2,700 sequences, 112,911 frames of 120 features")
    assert ["112,911 samples in 442 batches" in line and " 0 B read" in line for line in lines[1:]] == [True] * 5
