"""`streamer serve`, `status` and `stop`."""

import json
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from streamer.cli.console import counting_frames, print_note, print_result, progress_bars
from streamer.cli.interrupts import INTERRUPTED_STATUS
from streamer.config import Job
from streamer.errors import StreamerError, counted, format_bytes
from streamer.loader.from_config import open_job
from streamer.service.client import Connection, NoServerError
from streamer.service.directory import SocketDirectory, checked_name
from streamer.service.protocol import StoreSummary
from streamer.service.served_store import ServedStore, load_served_store
from streamer.service.server import Server, waiting_note

# How long one suspended server can delay the listing.
STATUS_SECONDS = 2.0
# How long `stop` waits for the process of a server that has given up its store and its name.
EXIT_SECONDS = 10.0
COMMAND_CHARACTERS = 100


def serve_job(job: Job, name: str) -> None:
    server, started = Server(checked_name(name)), time.perf_counter()

    def announce(summary: StoreSummary) -> None:
        print_result(f"{name} is ready: {_in_words(dict(summary))}, loaded in {time.perf_counter() - started:.2f} s")

    server.run(lambda: _load(job), announce)
    if server.interrupted:
        raise SystemExit(INTERRUPTED_STATUS)


def _load(job: Job) -> ServedStore:
    with progress_bars() as bars:
        progress = counting_frames(bars, bars.add_task("loading", total=None, rate=""))
        return load_served_store(*open_job(job, progress), progress)


def _in_words(store: dict[str, Any]) -> str:
    return (
        f"{counted(store['sequences'], 'sequence')}, {store['frames']:,} frames of {store['dim']} {store['dtype']} "
        f"({format_bytes(store['bytes'])}) on {store['device']}"
    )


def show_status(as_json: bool) -> None:
    with closing(SocketDirectory()) as directory:
        servers = [server for name in directory.names() if (server := _status_of(name))]
    if as_json:
        print_result(json.dumps({"servers": servers}))
        return
    if not servers:
        print_note(f"no server is running in {directory.path}")
    for server in servers:
        process = f" (process {server['pid']})" if server["pid"] else ""
        detail = _in_words(server) if server["device"] else server["error"]
        print_result(f"{server['name']}{process} is {server['state']}{f': {detail}' if detail else ''}")
        for trainer in server["attached"]:
            print_result(f"  attached: process {trainer['pid']} {trainer['command'] or '':.{COMMAND_CHARACTERS}}")


def _status_of(name: str) -> dict[str, Any] | None:
    server: dict[str, Any] = {"name": name, "state": "unreachable", "pid": None}
    server |= dict.fromkeys(StoreSummary.model_fields) | {"attached": [], "error": None}
    try:
        with closing(Connection(name, "status", patience=STATUS_SECONDS)) as connection:
            reply = connection.reply
    except NoServerError:
        return None
    except StreamerError as error:
        return server | {"error": str(error)}
    attached = [{"pid": pid, "command": _command_of(pid)} for pid in reply.attached]
    return server | dict(reply.store or ()) | {"state": reply.state, "pid": connection.server.pid, "attached": attached}


def _command_of(pid: int) -> str | None:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace").strip()
    return None


def stop_server(name: str, force: bool) -> None:
    with closing(Connection(checked_name(name), "stop", force)) as connection:
        if connection.reply.attached and not force:
            print_note(waiting_note(name, connection.reply.attached))
        connection.wait_for_end()
    deadline = time.monotonic() + EXIT_SECONDS
    while _is_running(connection.server.pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    print_note(f"{name} has stopped")


def _is_running(pid: int) -> bool:
    """A process that has exited is listed until its parent asks, as a zombie with one thread."""
    with suppress(OSError):
        facts = Path(f"/proc/{pid}/status").read_bytes()
        return not (b"\nState:\tZ" in facts and b"\nThreads:\t1\n" in facts)
    return False
