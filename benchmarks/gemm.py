"""The matrix product beside cuBLAS, which PyTorch calls with TF32 off. Needs a GPU and PyTorch."""

import itertools
import threading
import time
from functools import partial

import torch
from timing import describe, medians

from pycudadrv import CudaBuffer, CudaDevice, CudaEvent, CudaStream
from pycudadrv.blas import GemmParameters, gemm, gemm_parameters

SQUARES = [(n, n, n) for n in (512, 1024, 4096, 8192)]
RAGGED, LONG, THIN = (4091, 4099, 4093), (64, 64, 1 << 20), (16, 16384, 4096)
TARGETS = {torch.float32: 0.90, torch.float64: 0.70}

device = CudaDevice(0)
stream = CudaStream(device)
start, end = CudaEvent(device), CudaEvent(device)
torch.backends.cuda.matmul.allow_tf32 = False
torch.cuda.set_stream(torch.cuda.ExternalStream(stream.__cuda_stream__()[1]))
torch.manual_seed(0)


def device_time(call, count):
    """Milliseconds for each call. The stream is held until all are queued."""
    gate = threading.Event()
    stream.add_callback(gate.wait)
    start.record(stream)
    for _ in range(count):
        call()
    end.record(stream)
    gate.set()
    stream.synchronize()
    return end.elapsed_time_since(start) / count


def host_time(call):
    begun = time.perf_counter()
    for _ in range(100):
        call()
    spent = time.perf_counter() - begun
    stream.synchronize()
    return spent * 1e4


def callers(m, n, k, dtype, letters):
    """Return the three callers, each checked against a float64 product."""
    trans_a, trans_b = (letter == "T" for letter in letters)
    shapes = (k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n), (m, n)
    a, b, c = (torch.rand(shape, dtype=dtype, device="cuda") * 2 - 1 for shape in shapes)
    left, right = a.T if trans_a else a, b.T if trans_b else b
    buffers = (CudaBuffer.wrap(each, stream) for each in (a, b, c))
    ours = partial(gemm, *buffers, trans_a=trans_a, trans_b=trans_b, stream=stream)
    calls = {
        "cuBLAS": partial(torch.mm, left, right, out=c),
        "tuned": ours,
        "default": partial(ours, parameters=GemmParameters()),
    }
    exact = left.double() @ right.double()
    for label, call in calls.items():
        c.fill_(torch.nan)
        call()
        error = ((c - exact).norm() / exact.norm()).item()
        assert error < 400 * torch.finfo(dtype).eps, (label, error)
    return calls


describe(device, torch)
print(gemm_parameters(device, "float32", 4096, 4096, 4096))
print(f"{'TFLOP/s':34}{'cuBLAS':>8}{'tuned':>8}{'default':>8}{'x cuBLAS':>10}{'x default':>10}")
for dtype, shape in itertools.product(TARGETS, [*SQUARES, RAGGED, LONG, THIN]):
    work = 2 * shape[0] * shape[1] * shape[2]
    count, rounds = (20, 11) if work < 1e10 else (2, 7) if work < 1e12 else (1, 3)
    for letters in "NN", "NT", "TN", "TT":
        calls = callers(*shape, dtype, letters)
        times = medians({k: partial(device_time, v, count) for k, v in calls.items()}, rounds)
        label = f"{str(dtype)[6:]} {'x'.join(map(str, shape))} {letters}"
        rates = "".join(f"{work / ms / 1e9:8.1f}" for ms in times.values())
        ratios = "".join(f"{times[peer] / times['tuned']:10.2f}" for peer in ("cuBLAS", "default"))
        print(f"{label:34}{rates}{ratios}" + f"  target {TARGETS[dtype]}" * (shape[0] == 4096))

calls = callers(32, 32, 32, torch.float32, "NN")
times = medians({label: partial(host_time, calls[label]) for label in ("tuned", "cuBLAS")}, 51)
print(f"Host time of a call: {times['tuned']:.1f} us, and {times['cuBLAS']:.1f} us through PyTorch")
