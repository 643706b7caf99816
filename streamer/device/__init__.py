"""Where arrays live: the choice of a device, and its memory."""

from streamer.device.base import DTYPES, Array, Device, Staging
from streamer.device.cpu import usable_cores
from streamer.device.selection import select_device

__all__ = ["DTYPES", "Array", "Device", "Staging", "select_device", "usable_cores"]
