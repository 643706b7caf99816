"""Tracks on the device, resident or in chunks."""

from streamer.store.store import Corpus, Store, load_store, plan_load

__all__ = ["Corpus", "Store", "load_store", "plan_load"]
