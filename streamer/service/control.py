"""Answers a server's clients. It never waits for any one of them."""

import os
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from streamer.service.protocol import MAX_MESSAGE_BYTES, VERSION, PeerProcess, ProtocolError, Reply, Request
from streamer.service.served_store import ServedStore

# How soon `stop` is noticed, when another thread calls it.
TICK_SECONDS = 0.1
# Clients that have yet to finish a request are dropped after this long, or sooner if there are more than this.
REQUEST_SECONDS = 10.0
MAX_UNHEARD = 256


@dataclass(eq=False)
class Client:
    """A connection whose request is being read, or whose process is attached."""

    connection: socket.socket
    peer: PeerProcess
    deadline: float
    received: bytearray = field(default_factory=bytearray)


class ControlLoop:
    """Accepts clients, answers their requests, and keeps count of those that are attached."""

    def __init__(self, on_stop: Callable[[list[int]], object]) -> None:
        """`on_stop` is told, once, which processes the server has begun to wait for."""
        # None while loading.
        self.served: ServedStore | None = None
        self.stopping = self._forced = False
        self._on_stop = on_stop
        self._selector = selectors.DefaultSelector()
        # Oldest first.
        self._unheard: dict[Client, None] = {}
        self._attached: dict[Client, None] = {}

    def stop(self, force: bool = False) -> None:
        """Safe in any thread, and in a signal handler."""
        if force:
            self._forced = True
        self.stopping = True

    def run(self, listener: socket.socket) -> None:
        """Until it is stopped and, unless that was forced, the last trainer has gone."""
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)
        while not self.stopping:
            self._turn(listener)
        self._on_stop([] if self._forced else self._processes())
        while self._attached and not self._forced:
            self._turn(listener)

    def close(self) -> None:
        """Free the store, and only then let `streamer stop` return."""
        self.served = None
        for key in list(self._selector.get_map().values()):
            if key.data:
                self._drop(key.data)
        self._selector.close()

    def _turn(self, listener: socket.socket) -> None:
        events = self._selector.select(TICK_SECONDS)
        for key, _ in events:
            if key.data:
                self._read(key.data)
        if any(key.data is None for key, _ in events):
            self._accept(listener)
        for client in list(self._unheard):
            if len(self._unheard) <= MAX_UNHEARD and client.deadline > time.monotonic():
                break
            self._drop(client)

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors
            if self._unheard:
                self._drop(next(iter(self._unheard)))
            else:
                time.sleep(TICK_SECONDS)
            return
        connection.setblocking(False)
        client = Client(connection, PeerProcess.of(connection), time.monotonic() + REQUEST_SECONDS)
        if client.peer.uid != os.geteuid():
            connection.close()
            return
        self._selector.register(connection, selectors.EVENT_READ, client)
        self._unheard[client] = None

    def _read(self, client: Client) -> None:
        try:
            data = client.connection.recv(MAX_MESSAGE_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._drop(client)
        elif client in self._unheard:  # else it has had its one request, and the rest is ignored
            client.received += data
            if b"\n" in data or len(client.received) > MAX_MESSAGE_BYTES:
                line = bytes(client.received.partition(b"\n")[0])
                del self._unheard[client], client.received[:]
                if not self._answer(client, line):
                    self._drop(client)

    def _answer(self, client: Client, line: bytes) -> bool:
        """Whether the connection is to stay."""
        try:
            request = Request.decode(line)
        except ProtocolError as error:
            _send(client, Reply(version=VERSION, state=self._state(), error=str(error)))
            return False
        if request.command == "stop":
            self.stop(request.force)
        state, served = self._state(), self.served
        if request.command == "attach" and state == "ready" and served:
            self._attached[client] = None
            reply = Reply(version=VERSION, state=state, store=served.summary, handles=served.handles)
            return _send(client, reply, [file.descriptor for file in served.files])
        summary = served.summary if served else None
        _send(client, Reply(version=VERSION, state=state, attached=self._processes(), store=summary))
        return request.command == "stop"

    def _state(self) -> Literal["loading", "ready", "stopping"]:
        return "stopping" if self.stopping else "ready" if self.served else "loading"

    def _processes(self) -> list[int]:
        return list(dict.fromkeys(client.peer.pid for client in self._attached))

    def _drop(self, client: Client) -> None:
        self._unheard.pop(client, None)
        self._attached.pop(client, None)
        self._selector.unregister(client.connection)
        client.connection.close()


def _send(client: Client, reply: Reply, descriptors: list[int] | None = None) -> bool:
    """A connection's only reply always fits its buffer."""
    data, connection = reply.encode(), client.connection
    with suppress(OSError):
        return len(data) == (socket.send_fds(connection, [data], descriptors) if descriptors else connection.send(data))
    return False
