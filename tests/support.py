"""Paths and helpers that the tests share."""

import functools
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pycudadrv import Cuda, CudaBuffer, CudaGrid, CudaKernel
from pycudadrv._compiler import nvcc, nvrtc
from pycudadrv._compiler.build import image_of
from pycudadrv._compiler.request import checked

ROOT = Path(__file__).parent.parent
KERNELS = ROOT / "tests" / "kernels"
EXAMPLE_KERNELS = ROOT / "examples" / "kernels"
CONTRACT_PTX = KERNELS / "contract.ptx"
HEADER = ".version 8.0\n.target sm_75\n.address_size 64\n"
SLOW = 100_000_000  # Cycles: about a twentieth of a second.


def build(*arguments, compiler="nvrtc"):
    """Compile without a device. The arguments are those of `checked`."""
    return image_of(checked(*arguments, compiler), line_numbers=False)


def zeros(device, shape, dtype=np.float32):
    return CudaBuffer.from_array(device, np.zeros(shape, dtype))


def pinned(device, count, dtype):
    memory = Cuda.allocate_pinned_host_buffer(count * np.dtype(dtype).itemsize, device)
    return np.frombuffer(memory, dtype)


def finish_releases(device):
    """On a GPU, the collector leaves modules and pinned memory to the next wait."""
    if not device.is_simulated:
        device.synchronize()


def backend_of(device):
    """The environment in which another process's device 0 is of the same kind."""
    if device.is_simulated:
        return {"JAX_PLATFORMS": "cpu", "PYCUDADRV_BACKEND": "sim"}
    return {"PYCUDADRV_BACKEND": "gpu"}


def capability(device):
    return device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)


@functools.cache
def contract_build(*options):
    """NVRTC's output for contract.cu."""
    return nvrtc.compile_source((KERNELS / "contract.cu").read_text(), list(options), [], 80, True)


def run_python(*args, **environment):
    """Run a fresh interpreter, without any PYCUDADRV_BACKEND but the one given."""
    inherited = {key: value for key, value in os.environ.items() if key != "PYCUDADRV_BACKEND"}
    return subprocess.run(
        [sys.executable, *map(str, args)],
        capture_output=True,
        text=True,
        timeout=120,
        env=inherited | environment,
    )


def launch_in_python(kernel, grid, *args):
    """Launch as the compiled launcher does when it hands a call to Python."""
    kernel._launch_checked(grid, args, {})


def fenced(markdown):
    """Return the language and the text of each block of code."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", markdown)


def skip_without_its_library(example):
    needs = {"dask_pi": "distributed", "torch_op": "torch", "triton_ptx": "triton"}
    needs["jax_op"] = "jax"
    if (library := needs.get(example.stem)) and not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")


needs_nvcc = pytest.mark.skipif(not nvcc.program("nvcc"), reason="nvcc is not installed")


def put(expression, prelude=""):
    """Source of a kernel `put`, which stores an int."""
    return f'{prelude}\nextern "C" __global__ void put(int* out) {{ *out = {expression}; }}'


def stored(module, name="put"):
    """Launch such a kernel, and return what it stored."""
    out = zeros(module.device, 1, np.int32)
    CudaKernel(module, name).launch(CudaGrid(1, 1), out)
    return out.item()


def release_spares(device):
    """Release the blocks and events that the device keeps, as far as that needs no wait."""
    device._context.give_back_spares()
    if device._context.cache is not None:
        device._context.releases.finalize()
