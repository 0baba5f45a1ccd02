"""Which of our devices stand for JAX's. A traced array has none until its function is lowered."""

from __future__ import annotations

from typing import Any

import jax

from .. import _checks
from ..device import CudaDevice
from ..errors import IllegalArgumentException
from ..kernel import CudaKernel
from ..program_kernel import CudaProgramKernel

Kernel = CudaKernel | CudaProgramKernel


def for_tracing(kernel: Kernel) -> CudaKernel:
    """Return the kernel whose signature the arguments are held to."""
    if isinstance(kernel, CudaKernel):
        return kernel
    if not isinstance(kernel, CudaProgramKernel):
        raise _checks.refusal("the kernel", "a CudaKernel or a CudaProgramKernel", kernel)
    default = jax.config.jax_default_device
    if not isinstance(default, jax.Device):  # It is None, or a platform's name.
        default = jax.local_devices(backend=default)[0]
    return _on(kernel, default)


def for_lowering(kernel: Kernel, traced: CudaKernel, platform: str) -> list[CudaKernel]:
    """Return it for each device of a platform, since JAX may compile one lowering for any."""
    if isinstance(kernel, CudaKernel):
        _require_platform(kernel, platform)
        return [kernel]
    found = [*dict.fromkeys(_on(kernel, each) for each in jax.local_devices(backend=platform))]
    for each in found:
        if [(p, p.writes) for p in each.signature] != [(p, p.writes) for p in traced.signature]:
            raise IllegalArgumentException(
                f"{traced!r} and {each!r} differ in their parameters, or in which they write; "
                "choose one with kernel.on(device)"
            )
    return found


def _on(kernel: CudaProgramKernel, device: Any) -> CudaKernel:
    if device.platform == "gpu":
        return kernel.on(CudaDevice._gpu(device.local_hardware_id))
    if device.platform != "cpu" or not CudaDevice(0).is_simulated:
        raise IllegalArgumentException(
            f"{kernel._name}: JAX would run it on its platform {device.platform!r}; put the arrays "
            "on a GPU with JAX's CUDA plugin or, to simulate it on the CPU, set "
            "PYCUDADRV_BACKEND=sim"
        )
    return kernel.on(CudaDevice(0))


def _require_platform(kernel: CudaKernel, platform: str) -> None:
    device = kernel._cuda_function._module.device
    if platform == ("cpu" if device.is_simulated else "cuda"):
        return
    fix = "put them on a GPU with jax.device_put, or load its module on CudaDevice.simulated()"
    if device.is_simulated:
        fix = 'put them on jax.devices("cpu")[0] with jax.device_put, or load its module on a GPU'
    raise IllegalArgumentException(
        f"{kernel.signature.name} is on {device}, and its arrays are on JAX's platform "
        f"{platform!r}; {fix}"
    )
