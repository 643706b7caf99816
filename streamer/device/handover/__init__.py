"""Slabs of batches in each framework's own memory."""

import importlib.util

from streamer.device.base import Device
from streamer.device.handover.base import BatchForm, Handover, Slab
from streamer.errors import ConfigError


def handover_for(device: Device, framework: str) -> Handover:
    if framework == "torch" and importlib.util.find_spec("torch") is None:
        raise ConfigError("framework 'torch' needs PyTorch. Install it, or use framework 'native'.")
    if device.index is None:
        from streamer.device.handover.host import HostHandover

        return HostHandover(framework)
    if framework == "torch":
        from streamer.device.handover.torch_cuda import TorchHandover

        return TorchHandover(device.index)

    from streamer.device.handover.cupy_cuda import CupyHandover

    return CupyHandover(device.index)


__all__ = ["BatchForm", "Handover", "Slab", "handover_for"]
