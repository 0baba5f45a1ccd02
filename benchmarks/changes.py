"""Changing a graph and launching with a tensor map, beside cuda.core; block copies, beside CuPy.

Needs compute capability 9.0, nvcc, cuda.core, CuPy and PyTorch. Each figure is the median over
shuffled batches. A block copy is complete when its time ends. The others are host time, with a
synchronize between batches and outside the timing.
"""

import itertools
import subprocess
import tempfile
import timeit
from pathlib import Path

import cupy
import numpy as np
import torch
from cuda import core
from cuda.core.utils import StridedMemoryView
from timing import describe, medians

import pycudadrv as drv

HERE = Path(__file__).parent
SIDE, BLOCK = 4096, 1024


def cubin(source):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.cubin")
        subprocess.run(["nvcc", "-cubin", "-arch=native", source, "-o", out], check=True)
        return out.read_bytes()


def report(title, statements, scope, peer, setups=None, batch=100, rounds=201):
    def timed(timer):
        seconds = timer.timeit(batch)
        scope["device"].synchronize()
        return seconds / batch * 1e6

    timers = {
        label: timeit.Timer(code, setups[label] if setups else "", globals=scope)
        for label, code in statements.items()
    }
    times = medians({label: lambda t=t: timed(t) for label, t in timers.items()}, rounds)
    print(f"\n{title:44}{'us':>9}{'x peer':>9}")
    for label, time in times.items():
        print(f"{label:44}{time:9.2f}{time / times[peer]:9.2f}")


def graphs(device, stream, core_stream):
    image = cubin(HERE / "launch.cu")
    kernel = drv.CudaKernel(drv.CudaModule(device, image), "args4", "int, float, float*, float*")
    x, other, y = (drv.CudaBuffer.from_array(device, np.full(32, v, "f4")) for v in (1, 3, 0))
    # The peer gets its best case: all that can be prepared is prepared.
    config, n, a = core.LaunchConfig(grid=1, block=32), np.int32(32), np.float32(1)
    core_kernel = core.ObjectCode.from_cubin(image).get_kernel("args4")
    px, py = x.address, y.address

    # Each batch has a new graph, since cuda.core's updates of one graph get slower and slower.
    def our_graph():
        with drv.CudaGraph.capture(stream) as graph:
            kernel.launch(drv.CudaGrid(1, 32, stream), 32, 1.0, x, y)
        graph.replay()
        stream.synchronize()
        return graph

    def their_graph():
        definition = core.graph.GraphDefinition()
        node = definition.launch(config, core_kernel, n, a, px, py)
        graph = definition.instantiate()
        graph.launch(core_stream)
        stream.synchronize()
        return graph, graph[node]

    scope = locals() | {"cycle": itertools.cycle}
    setups = {
        "pycudadrv": "graph, values = our_graph(), cycle(ours)",
        "cuda.core": "(graph, node), values = their_graph(), cycle(theirs)",
    }
    for what, index, args, ours, theirs in [
        ("scalar", 1, "n, next(values), px, py", (3.0, 1.0), (np.float32(3), a)),
        ("buffer", 2, "n, a, next(values), py", (other, x), (other.address, px)),
    ]:
        scope |= {"ours": ours, "theirs": theirs}
        update = f"node.update(config=config, kernel=core_kernel, args=({args}))"
        statements = {
            "pycudadrv": f"graph.launches[0].set({index}, next(values)); graph.replay()",
            "cuda.core": f"{update}; graph.launch(core_stream)",
        }
        for label, statement in statements.items():
            y.fill(0)
            timeit.timeit(statement, setups[label], number=3, globals=scope)
            device.synchronize()
            assert (y.to_array() == 1 + 3 + 1 + 3).all(), label
        report(f"change a {what} and replay", statements, scope, "cuda.core", setups, batch=20)


def tensor_maps(device, stream, core_stream):
    image = cubin(HERE.parent / "examples" / "kernels" / "tiled_transpose.cu")
    kernel = drv.CudaKernel(drv.CudaModule(device, image), "transpose")
    core_kernel = core.ObjectCode.from_cubin(image).get_kernel("transpose")
    tensor = torch.rand(32, 32, device="cuda")
    array, out = cupy.asarray(tensor), cupy.zeros((32, 32), np.float32)
    buffer = drv.CudaBuffer.from_array(device, tensor)
    to = drv.CudaTensorMap(out, (32, 32), 128)
    grid, config = drv.CudaGrid(1, (32, 8)), core.LaunchConfig(grid=1, block=(32, 8))
    view_of, swizzle = StridedMemoryView.from_dlpack, core._tensor_map.TensorMapSwizzle.SWIZZLE_128B
    view, core_to = view_of(array, -1), view_of(out, -1).as_tensor_map((32, 32), swizzle=swizzle)
    # Each caller's second map is prepared, and of the same kind of array as its first.
    to_buffer = drv.CudaTensorMap(
        turned := drv.CudaBuffer.zeros(device, (32, 32), "f4"), (32, 32), 128
    )
    to_tensor = drv.CudaTensorMap(torch.as_tensor(out, device="cuda"), (32, 32), 128)
    scope = locals() | {"CudaTensorMap": drv.CudaTensorMap, "launch": core.launch}
    scope["on_stream"] = drv.CudaGrid(1, (32, 8), stream)
    ours = "kernel.launch({}, CudaTensorMap({}, (32, 32), 128), {})".format
    built = "{}.as_tensor_map((32, 32), swizzle=swizzle)"
    theirs = f"launch(core_stream, config, core_kernel, {built}, core_to)".format
    statements = {
        "pycudadrv, buffer": ours("on_stream", "buffer", "to_buffer"),
        "pycudadrv, PyTorch tensor": ours("grid", "tensor", "to_tensor"),
        "pycudadrv, CuPy array": ours("grid", "array", "to"),
        "cuda.core, prepared view": theirs("view"),
        "cuda.core, PyTorch tensor": theirs("view_of(tensor, -1)"),
        "cuda.core, CuPy array": theirs("view_of(array, -1)"),
    }
    for label, statement in statements.items():
        out.fill(0)
        device.synchronize()
        exec(statement, scope)
        device.synchronize()
        found = turned.to_array() if "buffer" in label else out.get()
        assert np.array_equal(found, array.get().T), label
    report("build a tensor map and launch", statements, scope, "cuda.core, prepared view")


def blocks(device):
    host = np.random.default_rng(0).random((BLOCK, BLOCK), np.float32)
    ours, theirs = drv.CudaBuffer.zeros(device, (SIDE, SIDE), "f4"), cupy.zeros((SIDE, SIDE), "f4")
    back, key = np.zeros_like(host), (slice(8, 8 + BLOCK), slice(24, 24 + BLOCK))
    scope = locals() | {"cupy": cupy, "wait": cupy.cuda.Stream.null.synchronize}
    for title, statements in {
        "upload": ("ours[key].copy_from(host)", "theirs[key] = cupy.asarray(host); wait()"),
        "download": ("ours[key].to_array()", "theirs[key].get()"),
        "download into an array": ("ours[key].copy_to(back)", "theirs[key].get(out=back)"),
    }.items():
        labelled = dict(zip(("pycudadrv", "CuPy"), statements, strict=True))
        report(f"{BLOCK} x {BLOCK} block, {title}", labelled, scope, "CuPy", batch=5, rounds=61)
    for found in ours[key].to_array(), theirs[key].get(), back:
        assert np.array_equal(found, host)
    assert np.array_equal(ours.to_array(), theirs.get())


def main():
    device = drv.CudaDevice(0)
    core.Device(0).set_current()
    describe(device, core, cupy, torch)
    stream = drv.CudaStream(device, drv.CudaStream.FLAG_NON_BLOCKING)
    core_stream = core.Stream.from_handle(stream.handle)
    blocks(device)
    graphs(device, stream, core_stream)
    tensor_maps(device, stream, core_stream)


if __name__ == "__main__":
    main()
