"""Where arrays live: the choice of a device, and its memory."""

from streamer.device.base import ITEM_BYTES, Array, Device, Fence, Staging, numpy_type
from streamer.device.cpu import usable_cores
from streamer.device.selection import select_device

__all__ = ["ITEM_BYTES", "Array", "Device", "Fence", "Staging", "numpy_type", "select_device", "usable_cores"]
