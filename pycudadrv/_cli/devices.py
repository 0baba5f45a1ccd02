"""`pycudadrv devices`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..cuda import Cuda
from ..device import CudaDevice
from ..errors import CudaException, GpuNotSupportedException


def report() -> dict[str, Any]:
    devices = [_describe(CudaDevice(ordinal)) for ordinal in range(Cuda.get_device_count())]
    return {"devices": devices, "note": None if devices else _why_none()}


def lines(report: dict[str, Any]) -> Iterator[str]:
    if report["note"]:
        yield report["note"]
    for device in report["devices"]:
        memory = "memory unknown"
        if device["total_memory"] is not None:
            free, total = device["free_memory"] / 2**30, device["total_memory"] / 2**30
            memory = f"{free:.1f} of {total:.1f} GiB free"
        yield (
            f"{device['id']}: {device['name']}, {device['architecture']}, "
            f"{device['multiprocessors']} multiprocessors, {memory}"
        )
        if device["note"]:
            yield f"   {device['note']}"


def _describe(device: CudaDevice) -> dict[str, Any]:
    free = total = note = None
    try:
        free, total = device.get_free_memory(), device.get_total_memory()
    except CudaException as error:  # This alone needs a context, which a busy GPU may refuse.
        note = str(error)
    return {
        "id": device.get_device_id(),
        "name": device.get_name(),
        "simulated": device.is_simulated,
        "architecture": f"sm_{device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)}",
        "multiprocessors": device.get_attribute(device.ATTRIBUTE_MULTIPROCESSOR_COUNT),
        "free_memory": free,
        "total_memory": total,
        "note": note,
    }


def _why_none() -> str | None:
    try:
        CudaDevice(0).get_name()
    except (GpuNotSupportedException, CudaException) as error:
        return str(error)
    return None
