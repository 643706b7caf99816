"""Frames on the device: reading, checks and transforms."""

from streamer.store.loading import load_store
from streamer.store.statistics import Statistics
from streamer.store.store import Store

__all__ = ["Statistics", "Store", "load_store"]
