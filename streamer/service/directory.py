"""The private directory that holds a socket for each server."""

import fcntl
import os
import re
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamer.errors import ConfigError

VARIABLE = "STREAMER_RUNTIME_DIR"
MAX_ADDRESS_BYTES = 107

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_SUFFIX = ".sock"


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            "a server's name is up to 64 letters, digits, '.', '_' and '-', and starts with a letter or a digit; "
            f"found {name!r:.100}."
        )
    return name


def default_path() -> str:
    if chosen := os.environ.get(VARIABLE):
        return os.path.abspath(chosen)
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    with suppress(OSError):  # su and batch schedulers leave one that is another user's, or gone
        if os.path.isabs(runtime) and os.stat(runtime).st_uid == os.geteuid():
            return os.path.join(runtime, "streamer")
    # Not TMPDIR, which schedulers make anew for each job.
    return f"/tmp/streamer-{os.geteuid()}"


class SocketDirectory:
    """The directory of the servers' sockets. It is held open, so that what was checked is what is used."""

    def __init__(self) -> None:
        self.path = default_path()
        with self._explaining():
            os.makedirs(self.path, 0o700, exist_ok=True)
            if os.path.islink(self.path):
                raise self._unusable("it is a symbolic link")
            self._descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        found = os.fstat(self._descriptor)
        if found.st_uid != os.geteuid():
            self.close()
            raise self._unusable(f"it belongs to user {found.st_uid}")
        if found.st_mode & 0o077:
            self.close()
            raise self._unusable(f"others can use it (its mode is {stat.S_IMODE(found.st_mode):o}, not 700)")

    def close(self) -> None:
        os.close(self._descriptor)

    def names(self) -> list[str]:
        """Of the servers' sockets, stale ones included."""
        names = [file.removesuffix(_SUFFIX) for file in os.listdir(self._descriptor) if file.endswith(_SUFFIX)]
        return sorted(filter(_NAME.fullmatch, names))

    def address(self, name: str) -> str:
        file = checked_name(name) + _SUFFIX
        path = os.path.join(self.path, file)
        return path if len(os.fsencode(path)) <= MAX_ADDRESS_BYTES else f"/proc/self/fd/{self._descriptor}/{file}"

    def remove_if_stale(self, name: str) -> None:
        with self._locked():
            self._is_taken(name)

    @contextmanager
    def listening(self, name: str) -> Iterator[socket.socket]:
        """Take a name, and give it up afterwards."""
        with socket.socket(socket.AF_UNIX) as listener:
            with self._locked():
                if self._is_taken(name):
                    raise ConfigError(
                        f"a server named {name!r} is running already. Choose another name, or end that one with "
                        f"`streamer stop {name}`."
                    )
                listener.bind(self.address(name))
                listener.listen(socket.SOMAXCONN)
            try:
                yield listener
            finally:
                listener.close()
                with suppress(ConfigError):  # the directory may be gone, and the name another server's by now
                    self.remove_if_stale(name)

    def _is_taken(self, name: str) -> bool:
        """Removes a socket on which nobody listens. Only under the lock is that not one about to listen."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(self.address(name))
            except BlockingIOError:  # its queue is full
                pass
            except (FileNotFoundError, ConnectionRefusedError):
                with suppress(FileNotFoundError):
                    if stat.S_ISSOCK(os.lstat(name + _SUFFIX, dir_fd=self._descriptor).st_mode):
                        os.unlink(name + _SUFFIX, dir_fd=self._descriptor)
                return False
        return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._explaining():
            lock = os.open("lock", os.O_RDWR | os.O_CREAT, 0o600, dir_fd=self._descriptor)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing isn't enough, if another thread has forked meanwhile
                os.close(lock)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._unusable(error.strerror or str(error)) from None

    def _unusable(self, reason: str) -> ConfigError:
        return ConfigError(
            f"can't keep the servers' sockets in {self.path}: {reason}. Set {VARIABLE} to a local directory that "
            "only you can enter."
        )
