"""A matrix engine for training frame models with no framework, with the same code on a CPU and a GPU."""

from streamer.engine.blob import Blob
from streamer.engine.engine import Engine
from streamer.engine.lattice import Lattice

__all__ = ["Blob", "Engine", "Lattice"]
