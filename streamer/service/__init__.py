"""Sharing one resident store among the processes of one user.

Its other modules need Linux, so they are imported only after `require_linux`.
"""

import sys

from streamer.errors import ConfigError
from streamer.store import Store


def require_linux() -> None:
    if not sys.platform.startswith("linux"):
        raise ConfigError(
            f"sharing a store between processes needs Linux, and this is {sys.platform}. "
            "Load the corpus in each process."
        )


def attach(name: str, *, wait: float = 0) -> Store:
    """The store that `streamer serve --name NAME` holds. No frame is copied.

    It waits for a server that is still loading, and up to `wait` seconds for one to start.
    """
    require_linux()
    from streamer.service.attaching import attach_store

    return attach_store(name, wait)


__all__ = ["attach", "require_linux"]
