"""Host time per launch, beside C and the peers: on our buffers, and on other libraries' arrays.

Needs a GPU, nvcc, cuda.core, CuPy, PyTorch, Triton and apache-tvm-ffi. PyCUDA, which has no
wheels, takes part if it is installed.

Every caller launches one warp on a non-blocking stream. The figure is the median over
batches of 200 launches, with a synchronize between batches and outside the timing. The callers
take turns, in a shuffled order, so that drift in the machine's speed reaches all alike.
"""

import ctypes
import importlib.util
import os
import subprocess
import tempfile
import timeit
from pathlib import Path

import cupy
import launch_arrays
import numpy as np
import torch
from cuda import core
from cuda.bindings import driver
from timing import describe, medians

import pycudadrv as drv

HERE = Path(__file__).parent
BATCH, ROUNDS = 200, 300
PEERS = ("cuda.core, addresses", "cuda.core, Buffers", "CuPy", "PyCUDA, prepared")


def build(folder):
    ptx, library = Path(folder, "launch.ptx"), Path(folder, "launch.so")
    subprocess.run(["nvcc", "-ptx", "-arch=compute_75", HERE / "launch.cu", "-o", ptx], check=True)
    flags = ["-O2", "-shared", "-Xcompiler=-fPIC", "-cudart=none", "-lcuda"]
    subprocess.run(["nvcc", HERE / "launch.c", *flags, "-o", library], check=True)
    batch = ctypes.CDLL(str(library)).batch
    batch.restype, batch.argtypes = ctypes.c_double, [*[ctypes.c_void_p] * 3, ctypes.c_int]
    return ptx, batch


def pycuda_timer(ptx, name, groups, x, y):
    """PyCUDA takes no other library's stream, so it waits for one of its own."""
    import pycuda.autoprimaryctx
    import pycuda.driver

    stream = pycuda.driver.Stream(drv.CudaStream.FLAG_NON_BLOCKING)
    kernel = pycuda.driver.module_from_file(str(ptx)).get_function(name).prepare("ifPP" * groups)
    arguments = ", ".join([f"32, 1.0, {x.address}, {y.address}"] * groups)
    statement = f"kernel.prepared_async_call((1, 1), (32, 1, 1), stream, {arguments})"
    timer = timeit.Timer(statement, globals={"kernel": kernel, "stream": stream})
    return lambda: (timer.timeit(BATCH), stream.synchronize())[0]


def callers(count, ptx, c_batch, stream):
    """Return, by name, functions that time one batch; and a check that all of them launched."""
    name, device, handle = f"args{count}", stream.device, stream._resource.handle
    x, y = (drv.CudaBuffer.from_array(device, np.full(32, v, np.float32)) for v in (1, 0))
    groups = count // 4

    def spell(*arguments):
        return ", ".join(arguments * groups)

    def on_cupy(buffer):
        memory = cupy.cuda.UnownedMemory(buffer.address, buffer.get_length(), buffer)
        return cupy.ndarray(32, np.float32, cupy.cuda.MemoryPointer(memory, 0))

    raw_module = driver.cuModuleLoadData(ptx.read_bytes())[1]
    function = driver.cuModuleGetFunction(raw_module, name.encode())[1]
    values = [ctypes.c_int(32), ctypes.c_float(1), *(ctypes.c_void_p(b.address) for b in (x, y))]
    packed = (ctypes.c_void_p * 16)(*map(ctypes.addressof, values * groups))
    kernel = drv.CudaKernel(drv.CudaModule(device, ptx), name)
    scope = {
        "np": np,
        "n": np.int32(32),
        "a": np.float32(1),
        "x": x,
        "y": y,
        "kernel": kernel,
        "compiled": drv.CudaKernel(drv.CudaModule.compile(device, HERE / "launch.cu"), name),
        "CudaGrid": drv.CudaGrid,
        "stream": stream,
        "grid": drv.CudaGrid(1, 32, stream),
        "parameters": drv.Parameters.of(*(32, 1.0, x, y) * groups),
        "raw": driver.cuLaunchKernel,
        "function": function,
        "raw_stream": driver.CUstream(handle),
        "packed": ctypes.addressof(packed) if count else 0,
        "launch": core.launch,
        "core_stream": core.Stream.from_handle(handle),
        "config": core.LaunchConfig(grid=1, block=32),
        "core_kernel": core.ObjectCode.from_ptx(ptx.read_bytes()).get_kernel(name),
        "px": x.address,
        "py": y.address,
        "bx": core.Buffer.from_handle(x.address, x.get_length()),
        "by": core.Buffer.from_handle(y.address, y.get_length()),
        "cupy_kernel": cupy.RawModule(path=str(ptx)).get_function(name),
        "cx": on_cupy(x),
        "cy": on_cupy(y),
    }
    plain, boxed = spell("32", "1.0", "x", "y"), spell("n", "a", "x", "y")
    names = [each.name for each in scope["compiled"].signature]
    keywords = ", ".join(reversed([*map("{}={}".format, names, plain.split(", "))]))
    in_core = "launch(core_stream, config, core_kernel, {})".format
    statements = {
        "pycudadrv, argument list": f"kernel.launch(grid, {plain})",
        "pycudadrv, keywords": f"compiled.launch(grid, {keywords})",
        "pycudadrv, Parameters": "kernel.launch(grid, parameters)",
        "pycudadrv, NumPy scalars": f"kernel.launch(grid, {boxed})",
        "pycudadrv, new CudaGrid": f"kernel.launch(CudaGrid(1, 32, 0, stream), {plain})",
        "pycudadrv, Python path": f"kernel._launch_checked(grid, ({plain}), {{}})",
        # The peers get their best case: all that can be prepared is prepared.
        "cuda.bindings": "raw(function, 1, 1, 1, 32, 1, 1, 0, raw_stream, packed, 0)",
        "cuda.core, addresses": in_core(spell("n", "a", "px", "py")),
        "cuda.core, Buffers": in_core(spell("n", "a", "bx", "by")),
        "CuPy": f"cupy_kernel((1,), (32,), ({spell('n', 'a', 'cx', 'cy')}))",
    }
    timers = {"C": lambda: c_batch(int(function), handle, packed, BATCH)}
    for label, statement in statements.items():
        timer = timeit.Timer(statement, globals=scope)
        timers[label] = lambda timer=timer: timer.timeit(BATCH)
    if importlib.util.find_spec("pycuda"):
        timers["PyCUDA, prepared"] = pycuda_timer(ptx, name, groups, x, y)

    def verify():
        assert values  # `packed` points into these.
        for label, timer in timers.items():
            y.fill_float(0, 32)
            assert timer() > 0, label
            stream.synchronize()
            assert (y.to_array() == BATCH * groups).all(), label

    return timers, verify


def measure(timers, waited):
    def batch(timer):
        seconds = timer()
        waited.synchronize()
        return seconds / BATCH * 1e6

    return medians({label: lambda t=t: batch(t) for label, t in timers.items()}, ROUNDS)


def main():
    device = drv.CudaDevice(0)
    stream = drv.CudaStream(device, drv.CudaStream.FLAG_NON_BLOCKING)
    core.Device(0).set_current()
    describe(device, core, cupy, torch, launch_arrays.triton, launch_arrays.tvm_ffi)
    on_cupy = cupy.cuda.Stream.from_external(core.Stream.from_handle(stream._resource.handle))
    with tempfile.TemporaryDirectory() as folder, on_cupy:
        os.environ["PYCUDADRV_TUNING_FILE"] = f"{folder}/tuning.json"
        ptx, c_batch = build(folder)
        for count in (0, 4, 16):
            timers, verify = callers(count, ptx, c_batch, stream)
            verify()
            times = measure(timers, stream)
            best_peer = min(times[peer] for peer in PEERS if peer in times)
            print(f"\n{f'{count} arguments':28}{'us':>7}{'x C':>7}{'x best peer':>13}")
            for label, time in times.items():
                print(f"{label:28}{time:7.2f}{time / times['C']:7.2f}{time / best_peer:13.2f}")
        with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
            timers, verify = launch_arrays.callers(ptx, c_batch, device, BATCH)
            verify()
            times = measure(timers, device)
        print(f"\n{'3 arrays and 2 numbers':28}{'us':>7}{'x C':>7}")
        for label, time in times.items():
            print(f"{label:28}{time:7.2f}{time / times['C']:7.2f}")


if __name__ == "__main__":
    main()
