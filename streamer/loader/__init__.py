"""Batches."""

from streamer.loader.loader import Loader
from streamer.loader.predictions import average_predictions

__all__ = ["Loader", "average_predictions"]
