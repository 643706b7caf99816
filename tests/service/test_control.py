"""The directory, the protocol and unruly peers, with the server's loop in a thread."""

import fcntl
import json
import os
import socket
import stat
import sys
import threading
from contextlib import ExitStack, closing

import pytest

import streamer
from streamer import ConfigError, DeviceError, StreamerError
from streamer.config import StoreOptions
from streamer.device.cpu import available_memory
from streamer.service import client, control
from streamer.service.directory import SocketDirectory, default_path
from streamer.service.protocol import MAX_MESSAGE_BYTES, PeerProcess
from streamer.service.served_store import ServedStore, load_served_store
from tests.service.processes import PATIENCE, descriptors, status, until, write_config
from tests.support.helpers import has_gpu, random_corpus, run_python


@pytest.fixture(scope="module")
def served():
    return load_served_store(random_corpus(), StoreOptions(device="cpu"))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def listen(stack):
    return lambda name: stack.enter_context(stack.enter_context(closing(SocketDirectory())).listening(name))


@pytest.fixture
def serve(served, stack, listen):
    def start(name="train", served=served):
        loop = stack.enter_context(closing(control.ControlLoop(lambda attached: None)))
        loop.served = served
        thread = threading.Thread(target=loop.run, args=[listen(name)])
        thread.start()
        stack.callback(thread.join)
        stack.callback(loop.stop, force=True)

    return start


@pytest.fixture
def connect(stack):
    def open_socket(name="train"):
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        with closing(SocketDirectory()) as directory:
            connection.connect(directory.address(name))
        connection.settimeout(PATIENCE)
        return connection

    return open_socket


@pytest.mark.parametrize("name", ["", "../x", "a/b", "/tmp/x", "..", ".x", "-x", "a\0", "a\n", "é", "x" * 65, None, 3])
def test_a_name_cannot_leave_the_directory(name):
    with pytest.raises(ConfigError, match="a server's name is"):
        streamer.attach(name)


def test_which_directory(monkeypatch, tmp_path, sockets):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    assert default_path() == str(sockets)
    monkeypatch.delenv("STREAMER_RUNTIME_DIR")
    assert default_path() == str(tmp_path / "streamer")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "gone"))
    assert default_path() == f"/tmp/streamer-{os.geteuid()}"


def test_the_directory_must_be_private(monkeypatch, tmp_path, sockets):
    SocketDirectory().close()
    assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o750)
    (tmp_path / "link").symlink_to(sockets)
    (tmp_path / "file").touch()
    for name, reason in {"open": "others can use it", "link": "symbolic link", "file": "File exists"}.items():
        with monkeypatch.context() as patch:
            patch.setenv("STREAMER_RUNTIME_DIR", str(tmp_path / name))
            with pytest.raises(ConfigError, match=reason):
                streamer.attach("train")
    owner = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    with pytest.raises(ConfigError, match=f"belongs to user {owner}"):
        streamer.attach("train")


def test_a_directory_beyond_the_limit_of_socket_paths(monkeypatch, tmp_path, serve):
    monkeypatch.setenv("STREAMER_RUNTIME_DIR", str(path := tmp_path / ("deep" * 40)))
    serve("n" * 64)
    assert len(streamer.attach("n" * 64).corpus) == 4
    assert (path / ("n" * 64 + ".sock")).is_socket()


def test_a_child_forked_under_the_lock_does_not_keep_it(processes, sockets):
    parent = processes.trainer()
    parent.ask("from streamer.service.directory import SocketDirectory")
    parent.ask("with SocketDirectory()._locked(): fork_sleeper()")
    with (sockets / "lock").open() as lock:
        assert fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB) is None


def test_stale_sockets_are_removed_and_other_files_kept(sockets, serve, command):
    serve()
    with socket.socket(socket.AF_UNIX) as dead, closing(SocketDirectory()) as directory:
        dead.bind(directory.address("dead"))
    (sockets / "notes.sock").write_text("mine")
    assert [server["name"] for server in json.loads(command("status", "--json").stdout)["servers"]] == ["train"]
    assert not (sockets / "dead.sock").exists()
    assert (sockets / "notes.sock").read_text() == "mine"
    (sockets / "notes.sock").unlink()
    result = command("stop", "trian")
    assert result.returncode == 2
    assert "Did you mean 'train'?" in result.stderr


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"\x80\x04\x95\xff\n", "Invalid JSON"),
        (b"[" * 50_000 + b"\n", "Invalid JSON"),
        (b"[]\n", "should be an object"),
        (b'{"command": "stop"}\n', "version: Field required"),
        (b'{"version": 9, "command": "stop"}\n', "protocol version 9, not 2"),
        (b'{"version": 2, "command": "eval"}\n', "invalid in command"),
        (b'{"version": 2, "command": "stop", "force": "yes"}\n', "invalid in force"),
        (b" " * (MAX_MESSAGE_BYTES + 1), "over the limit"),
    ],
    ids=range(8),
)
def test_garbage_is_refused(serve, connect, message, reason):
    serve()
    connection = connect()
    connection.sendall(message)
    assert reason in json.loads(connection.recv(MAX_MESSAGE_BYTES))["error"]
    assert connection.recv(1) == b""
    assert status("train").state == "ready"


def test_silent_and_slow_clients_hold_up_nobody(serve, connect, monkeypatch):
    monkeypatch.setattr(control, "MAX_UNHEARD", 20)
    monkeypatch.setattr(control, "REQUEST_SECONDS", 10 * PATIENCE)
    serve()
    silent, slow = [connect() for _ in range(50)], connect()
    slow.sendall(b'{"version": 2, "comm')
    assert silent[0].recv(1) == b""
    with streamer.attach("train"):
        slow.sendall(b'and": "status", "from a later release": 1}\n')
        assert json.loads(slow.recv(MAX_MESSAGE_BYTES))["attached"] == [os.getpid()]


def test_a_silent_client_is_dropped_but_a_trainer_is_not(serve, connect, monkeypatch):
    monkeypatch.setattr(control, "REQUEST_SECONDS", 0.5)
    serve()
    with streamer.attach("train"):
        assert connect().recv(1) == b""
        assert status("train").attached == [os.getpid()]


def test_clients_that_leave_early_cost_nothing(serve, connect):
    serve()
    status("train")
    before = descriptors(os.getpid())
    for _ in range(20):
        with connect() as connection:
            connection.sendall(b'{"version": 2, "command": "attach"}\n')
    until(lambda: not status("train").attached)
    until(lambda: descriptors(os.getpid()) <= before)


@pytest.mark.parametrize(("side", "reason"), [(control, "ended before it answered"), (client, "belongs to user")])
def test_both_sides_check_the_user(serve, monkeypatch, side, reason):
    class Stranger:
        @staticmethod
        def of(connection):
            assert PeerProcess.of(connection) == (os.getpid(), os.geteuid())
            return PeerProcess(1, os.geteuid() + 1)

    monkeypatch.setattr(side, "PeerProcess", Stranger)
    serve()
    with pytest.raises(StreamerError, match=reason):
        streamer.attach("train")


def test_a_server_that_does_not_answer(listen, serve, command, monkeypatch):
    monkeypatch.setattr(client, "REPLY_SECONDS", 0.1)
    listen("asleep")
    with pytest.raises(StreamerError, match="doesn't answer"):
        streamer.attach("asleep")
    monkeypatch.setattr("streamer.cli.service.STATUS_SECONDS", 0.5)
    serve()
    asleep, awake = command("status").stdout.splitlines()
    assert asleep.startswith(f"asleep is unreachable: the server 'asleep' (process {os.getpid()}) doesn't answer")
    assert "is ready" in awake


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (b'{"version": 7}\n', "protocol version 7"),
        (b"x" * (MAX_MESSAGE_BYTES + 1), "over the limit"),
        (b'{"version": 2, "state": "ready"}\n', "no sealed memory"),
    ],
    ids=range(3),
)
def test_a_bad_reply_is_an_error(listen, reply, reason):
    def answer(listener):
        with listener.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(reply)

    threading.Thread(target=answer, args=[listen("odd")]).start()
    with pytest.raises(StreamerError, match=reason):
        streamer.attach("odd")


def test_a_gpu_that_the_trainer_does_not_see(serve, served):
    summary = served.summary.model_copy(update={"device": "cuda:0", "gpu": "ffff:ff:ff.0"})
    serve("far", ServedStore(summary, served.files[:1], {"frames": "0" * 128}))
    with pytest.raises(
        DeviceError, match="ffff:ff:ff.0, " + ("which this process doesn't see" if has_gpu() else "but")
    ):
        streamer.attach("far")
    until(lambda: not status("far").attached)


def test_a_corpus_over_the_budget_is_refused_unread(command, here, sockets, monkeypatch):
    monkeypatch.setattr("streamer.service.served_store.load_store", None)
    config = write_config(here, transforms=[{"deltas": 2}], budget=200 * (9 * 4 + 2) - 1)
    result = command("serve", config, "--name", "big", "--device", "cpu")
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs 7.422 KiB, over the budget" in result.stderr
    assert "streams it" in result.stderr
    assert not (sockets / "big.sock").exists()
    monkeypatch.setattr("streamer.device.cpu.CpuDevice.total_memory", lambda self: 5000)
    result = command("serve", config, "--name", "big", "--device", "cpu", "--set", "store.budget=1GiB")
    assert "over the memory of 4.883 KiB" in result.stderr


def test_a_corpus_over_the_free_memory_is_refused_unless_it_has_a_budget(monkeypatch):
    assert 1 << 20 < available_memory() < os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    monkeypatch.setattr("streamer.service.served_store.available_memory", lambda: 100)
    with pytest.raises(ConfigError, match=r"over the free memory of 100 B.*streams it"):
        load_served_store(random_corpus(), StoreOptions(device="cpu"))
    assert load_served_store(random_corpus(), StoreOptions(device="cpu", budget="1GiB")).summary.bytes > 100


@pytest.mark.parametrize("wait", [-1, float("nan"), "5", True])
def test_a_wrong_wait(wait):
    with pytest.raises(ConfigError, match="wait: expected seconds"):
        streamer.attach("train", wait=wait)


def test_other_systems_are_told_so(command, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ConfigError, match="needs Linux, and this is darwin"):
        streamer.attach("train")
    for arguments in (["status"], ["stop", "x"], ["serve", "x.yaml", "--name", "x"]):
        assert "needs Linux" in command(*arguments).stderr


def test_importing_loads_nothing_that_needs_linux():
    code = "import sys, streamer.cli.commands; print([name for name in sys.modules if 'service' in name])"
    assert run_python("-c", code).stdout == "['streamer.service']\n"
