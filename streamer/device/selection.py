"""From `auto`, `cpu`, `cuda` or `cuda:N` to a device."""

import logging
import os

from streamer.device.base import Device
from streamer.device.cpu import CpuDevice
from streamer.errors import DeviceError, counted

logger = logging.getLogger("streamer")


def select_device(name: str) -> Device:
    if name == "cpu":
        return CpuDevice()
    try:
        count = _count_gpus()
    except DeviceError as error:
        if name != "auto":
            raise DeviceError(f"can't use device {name!r}: {error}, or use device 'cpu'.") from None
        logger.info("device 'auto' chose the CPU: %s.", error)
        return CpuDevice()

    from streamer.device.cuda import CudaDevice

    device = CudaDevice(_gpu_number(name, count))
    if name == "auto":
        logger.info("device 'auto' chose %s.", device.name)
    return device


def _count_gpus() -> int:
    try:
        import cupy
    except ImportError as error:
        cause = "isn't installed" if error.name == "cupy" else f"failed to import ({error})"
        raise DeviceError(f"CuPy {cause}. For a GPU, install streamer's extra cuda12 or cuda13") from None
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        raise DeviceError(
            f"CUDA found no usable GPU ({error}). For a GPU, check the driver and CUDA_VISIBLE_DEVICES"
        ) from None


def _gpu_number(name: str, count: int) -> int:
    import cupy

    if ":" in name:
        asked, number = repr(name), name.partition(":")[2]
    elif count > 1 and os.environ.get("LOCAL_RANK", "") not in ("", "-1"):
        number = os.environ["LOCAL_RANK"]
        asked = f"LOCAL_RANK={number}"
    else:
        return int(cupy.cuda.runtime.getDevice())
    if not number.isdecimal() or int(number) >= count:
        raise DeviceError(f"{asked} names no GPU: this process sees {counted(count, 'GPU')}, numbered from 0.")
    return int(number)
