"""A connection to a server."""

import os
import socket
import weakref
from contextlib import closing, suppress
from typing import Literal

from streamer.errors import ConfigError, StreamerError, examples, suggestion
from streamer.service.directory import SocketDirectory
from streamer.service.protocol import MAX_MESSAGE_BYTES, MAX_TRACKS, VERSION, PeerProcess, ProtocolError, Reply, Request

REPLY_SECONDS = 30.0

_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _leave_to_parent() -> None:
    """A forked child's copies would keep its parent attached, even after that has been killed."""
    for inherited in list(_sockets):
        inherited.close()


os.register_at_fork(after_in_child=_leave_to_parent)


class NoServerError(ConfigError):
    """No server of that name is running."""


class Connection:
    """Makes one request. Its `descriptors` came with the `reply`, and are open until `close_descriptors`."""

    def __init__(
        self,
        name: str,
        command: Literal["attach", "status", "stop"],
        force: bool = False,
        patience: float | None = None,
    ) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        _sockets.add(self._socket)
        self.descriptors: list[int] = []
        try:
            self._socket.settimeout(patience or REPLY_SECONDS)
            self.reply = self._ask(name, Request(version=VERSION, command=command, force=force))
        except BaseException:
            self.close()
            raise

    def _ask(self, name: str, request: Request) -> Reply:
        server = f"the server {name!r}"
        try:
            self._connect(name)
            self.server = PeerProcess.of(self._socket)
            server += f" (process {self.server.pid})"
            if self.server.uid != os.geteuid():
                raise StreamerError(f"{server} belongs to user {self.server.uid}, not to this one.")
            self._socket.sendall(request.encode(), socket.MSG_NOSIGNAL)
            reply = Reply.decode(self._receive())
        except (TimeoutError, BlockingIOError):
            raise StreamerError(f"{server} doesn't answer. Is it suspended?") from None
        except ConnectionError:
            raise NoServerError(f"{server} ended before it answered.") from None
        except OSError as error:
            raise StreamerError(f"can't reach {server}: {error.strerror}.") from None
        except ProtocolError as error:
            raise ProtocolError(f"can't understand {server}: {error}.") from None
        if reply.error is not None:
            raise ProtocolError(f"{server} refused the request: {reply.error}.")
        return reply

    def _connect(self, name: str) -> None:
        with closing(SocketDirectory()) as directory:
            try:
                self._socket.connect(directory.address(name))
            except (FileNotFoundError, ConnectionRefusedError):
                directory.remove_if_stale(name)
                others = [other for other in directory.names() if other != name]
                hint = suggestion(name, others) or (f" It has {examples(others)}." if others else "")
                raise NoServerError(
                    f"there is no server named {name!r} in {directory.path}.{hint} "
                    f"`streamer serve CONFIG --name {name}` starts one."
                ) from None

    def _receive(self) -> bytes:
        received = b""
        while b"\n" not in received and len(received) <= MAX_MESSAGE_BYTES:
            data, descriptors, _, _ = socket.recv_fds(self._socket, MAX_MESSAGE_BYTES, 1 + MAX_TRACKS)
            self.descriptors += descriptors
            if not data:
                raise ConnectionResetError
            received += data
        return received.partition(b"\n")[0]

    def wait_for_end(self) -> None:
        self._socket.settimeout(None)
        with suppress(ConnectionError):
            while self._socket.recv(MAX_MESSAGE_BYTES):
                pass

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def close(self) -> None:
        self.close_descriptors()
        with suppress(OSError):  # also ends the copies in children that C code has forked
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
