"""For launch.py: three arrays and two numbers, on each library's side stream."""

import ctypes
import timeit
from pathlib import Path

import cupy
import numpy as np
import torch
import triton
import triton.language as tl
import tvm_ffi.cpp
from cuda.bindings import driver

import pycudadrv as drv
from pycudadrv import tuning

TVM_FFI = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
using tvm::ffi::TensorView;
void run(int n, float a, TensorView x, TensorView y, TensorView z) {
    auto stream = (cudaStream_t)TVMFFIEnvGetStream(x.device().device_type, x.device().device_id);
    axpy3<<<1, 32, 0, stream>>>(
        n, a, (float*)x.data_ptr(), (float*)y.data_ptr(), (float*)z.data_ptr());
}
"""


@triton.jit
def axpy3(n, a, x, y, z):
    i = tl.arange(0, 32)
    total = tl.load(z + i, i < n) + a * tl.load(x + i, i < n) + tl.load(y + i, i < n)
    tl.store(z + i, total, i < n)


CONFIGS = [triton.Config({}, num_warps=n) for n in (1, 2, 8)]
triton_tuned = triton.autotune(CONFIGS, key=["n"], restore_value=["z"])(axpy3)
template = drv.CudaProgram.compile(Path(__file__).with_name("launch.cu")).get_kernel("axpy3_of")


@tuning.autotune(space={"block": [32, 64, 256]})
def tuned(n, a, x, y, z, *, block):
    template[x.dtype, block].launch(drv.CudaGrid(1, block), n, a, x, y, z)


def callers(ptx, c_batch, device, batch):
    """As `launch.callers`. PyTorch's and CuPy's side streams must be current."""
    stream, source = torch.cuda.current_stream(), Path(__file__).with_name("launch.cu").read_text()
    tensors = x, y, z = [torch.ones(32, device="cuda") for _ in range(3)]
    arrays = [cupy.ones(32, np.float32) for _ in range(3)]
    buffers = [drv.CudaBuffer.from_array(device, np.ones(32, np.float32)) for _ in range(3)]
    function = driver.cuModuleGetFunction(driver.cuModuleLoadData(ptx.read_bytes())[1], b"axpy3")[1]
    values = [
        ctypes.c_int(32),
        ctypes.c_float(1),
        *(ctypes.c_void_p(t.data_ptr()) for t in tensors),
    ]
    packed = (ctypes.c_void_p * 5)(*map(ctypes.addressof, values))
    peer = tvm_ffi.cpp.load_inline("peer", cuda_sources=source + TVM_FFI, functions="run")
    module, types = drv.CudaModule(device, ptx), "int, float, const float*, const float*, float*"
    scope = {
        "x": x,
        "y": y,
        "z": z,
        "stream": stream,
        "CudaGrid": drv.CudaGrid,
        "axpy3": axpy3,
        "triton_tuned": triton_tuned,
        "template": template,
        "tuned": tuned,
        **dict(zip(["cx", "cy", "cz", "bx", "by", "bz"], arrays + buffers, strict=True)),
        "kernel": drv.CudaKernel(module, "axpy3", types),
        "grid": drv.CudaGrid(1, 32),
        "named": drv.CudaGrid(1, 32, stream),
        "wrapped": drv.CudaGrid(1, 32, drv.CudaStream.wrap(device, stream)),
        "tvm_ffi": peer.run,
        "raw_kernel": cupy.RawKernel(source, "axpy3"),
        "n": np.int32(32),
        "a": np.float32(1),
    }
    statements = {
        "pycudadrv, tensors": "kernel.launch(grid, 32, 1.0, x, y, z)",
        "  new CudaGrid": "kernel.launch(CudaGrid(1, 32), 32, 1.0, x, y, z)",
        "  CudaGrid.covering": "kernel.launch(CudaGrid.covering(32, 32), 32, 1.0, x, y, z)",
        "  stream= PyTorch's": "kernel.launch(named, 32, 1.0, x, y, z)",
        "  stream= a CudaStream": "kernel.launch(wrapped, 32, 1.0, x, y, z)",
        "  a template, indexed": "template[x.dtype, 256].launch(grid, 32, 1.0, x, y, z)",
        "  autotuned, with all that": "tuned(32, 1.0, x, y, z)",
        "pycudadrv, CuPy arrays": "kernel.launch(grid, 32, 1.0, cx, cy, cz)",
        "pycudadrv, buffers": "kernel.launch(wrapped, 32, 1.0, bx, by, bz)",
        "tvm-ffi, tensors": "tvm_ffi(32, 1.0, x, y, z)",
        "Triton, tensors": "axpy3[(1,)](32, 1.0, x, y, z, num_warps=1)",
        "Triton, autotuned": "triton_tuned[(1,)](32, 1.0, x, y, z)",
        "CuPy RawKernel": "raw_kernel((1,), (32,), (n, a, cx, cy, cz))",
    }
    timers = {"C": lambda: c_batch(int(function), stream.cuda_stream, packed, batch)}
    for label, statement in statements.items():
        timer = timeit.Timer(statement, globals=scope)
        timers[label] = lambda timer=timer: timer.timeit(batch)

    def total():
        device.synchronize()
        return z.sum().item() + arrays[2].sum().item() + buffers[2].to_array().sum()

    def verify():
        assert values  # `packed` points into these.
        for label, timer in timers.items():
            before = total()
            assert timer() > 0 and total() - before == 2 * 32 * batch, label

    return timers, verify
