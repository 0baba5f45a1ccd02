"""What autotune chooses for a cross-entropy, beside Triton's, and what the first calls cost.

Needs a GPU, PyTorch and Triton. All caches start empty.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl
from timing import describe

from pycudadrv import CudaDevice, CudaGrid, CudaProgram, tuning

SOURCE = Path(__file__).parent.parent / "examples" / "package" / "kernels.cu"
BLOCKS, SHAPES = (64, 256, 1024), ((4096, 1024), (256, 128256), (1000, 5000))
FIRST_LAUNCH = """
import sys, time, numpy as np
from pathlib import Path
from pycudadrv import *
x, target = (CudaBuffer.zeros(CudaDevice(0), 1, each) for each in ("f4", "i8"))
start, path = time.perf_counter(), Path(sys.argv[1])
program = CudaProgram.compile(path) if path.suffix == ".cu" else CudaProgram(path)
program.get_kernel("cross_entropy")[x.dtype, 64].launch(CudaGrid(1, 64), x, target, x, 1)
x.device.synchronize()
print(f"{1000 * (time.perf_counter() - start):.0f}")
"""
program = CudaProgram.compile(SOURCE)
kernel = program.get_kernel("cross_entropy")


@tuning.autotune(space={"block": BLOCKS})
def ours(x, target, loss, *, block):
    kernel[x.dtype, block].launch(CudaGrid(len(x), block), x, target, loss, width=x.shape[1])


@triton.autotune([triton.Config({"BLOCK": n}, num_warps=n // 32) for n in BLOCKS], key=["width"])
@triton.jit
def in_triton(x, target, loss, width, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    top, total = tl.full([BLOCK], -3e38, tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        value = tl.load(x + row * width + start + lanes, start + lanes < width, -float("inf"))
        higher = tl.maximum(top, value)
        top, total = higher, total * tl.exp(top - higher) + tl.exp(value - higher)
    most = tl.max(top)
    chosen = tl.load(x + row * width + tl.load(target + row))
    tl.store(loss + row, most + tl.log(tl.sum(total * tl.exp(top - most))) - chosen)


def theirs(x, target, loss):
    in_triton[(len(x),)](x, target, loss, x.shape[1])


def first_call(function, x, target):
    loss, start = torch.empty(len(x), device="cuda"), time.perf_counter()
    function(x, target, loss)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    wanted = torch.nn.functional.cross_entropy(x, target, reduction="none")
    torch.testing.assert_close(loss, wanted, rtol=1e-4, atol=1e-4)
    return seconds


def main(folder):
    describe(CudaDevice(0), torch, triton)
    for shape in SHAPES:
        x = torch.randn(shape, device="cuda")
        arrays = x, torch.randint(shape[1], shape[:1], device="cuda"), torch.empty_like(x[:, 0])
        seconds = [first_call(each, *arrays[:2]) for each in (ours, theirs)]
        calls = {f"block={n}": partial(ours, *arrays, block=n) for n in BLOCKS}
        calls |= {"autotuned": partial(ours, *arrays), "Triton": partial(theirs, *arrays)}
        times = (f"{name} {1000 * tuning.measure(call).median:.1f}" for name, call in calls.items())
        print(
            shape,
            "us:",
            ", ".join(times),
            "| first call, s: {:.2f}, Triton {:.2f}".format(*seconds),
        )

    built = CudaProgram.compile(SOURCE, names=["cross_entropy<float, 64>"])
    built.save(f"{folder}/k.fatbin")
    for label, path in ("source", SOURCE), ("cached", SOURCE), ("built", f"{folder}/k.fatbin"):
        os.environ["PYCUDADRV_CACHE_DIR"] = f"{folder}/empty"
        printed = subprocess.check_output([sys.executable, "-c", FIRST_LAUNCH, path], text=True)
        print(f"A process's first launch, {label}: {printed.strip()} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        os.environ["PYCUDADRV_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = place
        os.environ["PYCUDADRV_TUNING_FILE"] = f"{place}/tuning.json"
        main(place)
