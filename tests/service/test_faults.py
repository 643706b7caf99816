"""Real servers and trainers that are stopped, killed and forked."""

import json
import os
import resource
import signal
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest

import streamer
from streamer import ConfigError, StreamerError
from streamer.service.directory import SocketDirectory
from tests.service.processes import (
    PATIENCE,
    descriptors,
    resident_bytes,
    status,
    until,
    until_attached,
    write_config,
)
from tests.service.trainer import digest


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("corpus"))


def assert_still_runs(process):
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)


def test_a_killed_trainer_drops_off_and_stop_waits_for_the_rest(processes, config, device, command, load_privately):
    killed = processes.trainer()
    server = processes.server(config, "train", device)
    assert server.announcement.startswith("train is ready: 4 sequences, 200 frames of 3 float32 (2.734 KiB) on c")
    assert killed.ask("store = streamer.attach('train')") is None
    assert killed.ask("'numba' in sys.modules") is False
    store, expected = streamer.attach("train"), digest(load_privately(config, device))
    assert killed.ask("digest(store)") == expected

    (listed,) = json.loads(command("status", "--json").stdout)["servers"]
    assert [trainer["pid"] for trainer in listed["attached"]] == [killed.pid, os.getpid()]
    assert listed["attached"][0]["command"].endswith("tests.service.trainer")
    known = {"name": "train", "state": "ready", "pid": server.pid, "device": store.device, "bytes": 2800, "dim": 3}
    assert known.items() <= listed.items()
    text = command("status").stdout
    assert text.startswith(f"train (process {server.pid}) is ready: 4 sequences")
    assert f"  attached: process {killed.pid} " in text

    if device == "cpu":  # a forked child can use the store, and closing it there leaves the parent attached
        assert killed.ask("in_children(1, lambda: store, digest, int)") == [(expected, 0)]
        assert killed.pid in status("train").attached
    child = killed.ask("fork_sleeper()")
    killed.kill()
    until_attached("train", os.getpid())
    os.kill(child, 0)  # it lives, and doesn't count

    stop = processes.command("stop", "train")
    assert f"waiting for process {os.getpid()} to detach" in stop.line(stop.stderr)
    assert_still_runs(server)
    with pytest.raises(StreamerError, match="is stopping"):
        streamer.attach("train")
    assert stop.poll() is None
    assert digest(store) == expected
    store.close()
    assert (stop.wait(PATIENCE), server.wait(PATIENCE)) == (0, 0)
    assert json.loads(command("status", "--json").stdout) == {"servers": []}


def test_signals_wait_for_trainers_until_a_second_interrupt(processes, config, sockets):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # else a background job's children ignore it
    server = processes.server(config, "signalled")
    signal.signal(signal.SIGINT, before)
    with streamer.attach("signalled"):
        for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            server.send_signal(number)
            assert_still_runs(server)
        assert status("signalled").state == "stopping"
        server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE) == 130
    assert b"Traceback" not in server.stderr.read()
    assert not (sockets / "signalled.sock").exists()


def test_trainers_outlive_their_server_and_its_name_is_free(
    processes, config, device, command, sockets, tmp_path, load_privately
):
    server = processes.server(config, "mortal", device)
    first, expected = streamer.attach("mortal"), digest(load_privately(config, device))
    refused = command("serve", config, "--name", "mortal")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "'mortal' is running already" in refused.stderr
    server.kill()
    server.wait()
    assert (sockets / "mortal.sock").exists()

    # Other values of the same size, which would take over the memory if it had been freed.
    other_config = write_config(tmp_path, "different")
    server = processes.server(other_config, "mortal", device)
    second, other = streamer.attach("mortal"), digest(load_privately(other_config, device))
    assert (digest(first), digest(second)) == (expected, other)
    assert command("stop", "mortal", "--force").returncode == 0
    assert server.poll() == 0
    assert (digest(first), digest(second)) == (expected, other)
    first.close()
    second.close()
    with pytest.raises(ConfigError, match="no server named 'mortal'"):
        streamer.attach("mortal")


def test_200_rounds_of_attach_and_kill_leave_the_server_flat(processes, config, device):
    # Fewer queues make a CUDA context quicker to create.
    parent, at_once = processes.trainer(CUDA_DEVICE_MAX_CONNECTIONS="1"), 1 if device == "cpu" else 6
    server = processes.server(config, "rounds", device)
    parent.ask(f"import streamer.service.attaching, streamer.kernels.{device}")
    parent.ask("streamer.attach('rounds').close()" if device == "cpu" else "import streamer.service.gpu_memory")

    def after(rounds):
        assert parent.ask(f"attach_and_kill('rounds', {rounds}, {at_once})") == rounds
        until_attached("rounds")
        until(lambda: descriptors(server.pid) <= idle)
        return resident_bytes(server.pid)

    idle = descriptors(server.pid)
    before = after(2)
    growth = after(200) - before
    print(f"{idle} descriptors, then {descriptors(server.pid)}; {before} bytes, and {growth} more")
    assert growth < 256 << 10
    server.terminate()
    assert server.wait(PATIENCE) == 0


def test_a_server_short_of_descriptors_drops_the_silent(processes, config):
    server = processes.server(config, "short")
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (descriptors(server.pid) + 5,) * 2)
    with ExitStack() as stack, closing(SocketDirectory()) as directory:
        silent = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(30)]
        for connection in silent:
            connection.connect(directory.address("short"))
        with streamer.attach("short"):
            assert status("short").attached == [os.getpid()]


LIKE_CONDA = """
import fcntl, os
for module in (fcntl, os):
    for name in [name for name in vars(module) if "SEAL" in name or name.startswith(("memfd", "MFD_"))]:
        delattr(module, name)
import streamer.cli
streamer.cli.main()
"""


def test_a_python_built_without_memfd_can_serve(processes, config, load_privately):
    server = processes.start("-c", LIKE_CONDA, "serve", config, "--name", "conda", "--device", "cpu")
    assert "is ready" in server.line()
    with streamer.attach("conda") as store:
        assert digest(store) == digest(load_privately(config))


LOADS_WHEN_TOLD = """
import sys, streamer.cli, streamer.cli.service as service
class Deaf:
    def __del__(self):  # swallows an exception, as the compiler's callbacks do
        sys.stdin.readline()
def load_when_told(job, load=service._load):
    Deaf()
    sys.stdin.readline()
    return load(job)
service._load = load_when_told
streamer.cli.main()
"""


@pytest.mark.parametrize("outcome", ["loaded", "stopped"])
def test_a_loading_server_answers(processes, config, command, outcome):
    trainer = processes.trainer()
    trainer.ask("import logging; logging.basicConfig(level=logging.INFO)")
    trainer.tell(f"len(streamer.attach('{outcome}', wait={PATIENCE}).corpus)")
    server = processes.start("-c", LOADS_WHEN_TOLD, "serve", config, "--name", outcome, "--device", "cpu")
    assert "still loading" in trainer.line(trainer.stderr)
    assert f"{outcome} (process {server.pid}) is loading\n" in command("status").stdout
    if outcome == "loaded":
        server.tell("\n")
        assert trainer.answer() == 4
    else:
        stop = processes.command("stop", outcome)
        assert (stop.wait(PATIENCE), server.poll()) == (0, 0)
        assert (server.stdout.read(), server.stderr.read()) == (b"", b"")
        assert "'stopped'" in trainer.answer()
