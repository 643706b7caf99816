"""Slabs of batches in each framework's own memory."""

import importlib.util
import os
from collections.abc import Collection

from streamer.device.base import Device
from streamer.device.handover.base import BatchForm, Handover, Slab
from streamer.errors import ConfigError

_PACKAGES = {"torch": "PyTorch", "jax": "JAX"}


def handover_for(device: Device, framework: str, dtypes: Collection[str]) -> Handover:
    if framework in _PACKAGES and importlib.util.find_spec(framework) is None:
        raise ConfigError(
            f"framework {framework!r} needs {_PACKAGES[framework]}. Install it, or use framework 'native'."
        )
    if framework == "jax":
        _prepare_jax(device, dtypes)
    if device.index is None:
        from streamer.device.handover.host import HostHandover

        return HostHandover(framework)
    if framework == "torch":
        from streamer.device.handover.torch_cuda import TorchHandover

        return TorchHandover(device.index)
    if framework == "jax":
        from streamer.device.handover.jax_cuda import JaxHandover

        return JaxHandover(device.index)

    from streamer.device.handover.cupy_cuda import CupyHandover

    return CupyHandover(device.index)


def _prepare_jax(device: Device, dtypes: Collection[str]) -> None:
    if device.index is not None:  # else JAX takes three quarters of the GPU when it starts, and leaves no room
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if "float64" in dtypes and not jax.config.jax_enable_x64:
        raise ConfigError("JAX would turn float64 batches into float32. Set jax_enable_x64, or use dtype 'float32'.")


__all__ = ["BatchForm", "Handover", "Slab", "handover_for"]
