"""For frameworks.py: a gate, a norm and a loss, each on our kernels, Triton's and PyTorch's own."""

from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import pycudadrv.torch  # noqa: F401
from pycudadrv import CudaGrid, CudaKernel, CudaModule

WIDTH, VOCABULARY, ROWS = 512, 8192, 4  # A block of the norm's gradient has `ROWS` rows.


class Layers(NamedTuple):
    gate: object
    norm: object
    entropy: object


@triton.jit
def gate(a, b, y, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(a + i, i < n).to(tl.float32)
    tl.store(y + i, x * tl.sigmoid(x) * tl.load(b + i, i < n), i < n)


@triton.jit
def gate_back(a, b, dy, da, db, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x, d = tl.load(a + i, i < n).to(tl.float32), tl.load(dy + i, i < n).to(tl.float32)
    s = tl.sigmoid(x)
    tl.store(da + i, d * tl.load(b + i, i < n) * s * (1 + x * (1 - s)), i < n)
    tl.store(db + i, d * x * s, i < n)


@triton.jit
def norm(x, weight, y, scales, WIDTH: tl.constexpr):
    row, k = tl.program_id(0), tl.arange(0, WIDTH)
    v = tl.load(x + row * WIDTH + k).to(tl.float32)
    scale = tl.rsqrt(tl.sum(v * v) / WIDTH + 1e-6)
    tl.store(scales + row, scale)
    tl.store(y + row * WIDTH + k, v * scale * tl.load(weight + k))


@triton.jit
def norm_back(x, weight, scales, dy, dx, parts, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    k = tl.arange(0, WIDTH)
    w, dw = tl.load(weight + k).to(tl.float32), tl.zeros([WIDTH], tl.float32)
    for step in range(ROWS):
        row = tl.program_id(0) * ROWS + step
        i, scale = row * WIDTH + k, tl.load(scales + row)
        v, d = tl.load(x + i).to(tl.float32), tl.load(dy + i).to(tl.float32)
        dw += d * v * scale
        tl.store(dx + i, scale * (d * w - v * (tl.sum(d * w * v) / WIDTH * scale * scale)))
    tl.store(parts + tl.program_id(0) * WIDTH + k, dw)


@triton.jit
def entropy(x, target, loss, logs, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    v = tl.load(x + row * WIDTH + tl.arange(0, WIDTH)).to(tl.float32)
    most = tl.max(v)
    total = most + tl.log(tl.sum(tl.exp(v - most)))
    tl.store(logs + row, total)
    tl.store(loss + row, total - tl.load(x + row * WIDTH + tl.load(target + row)))


@triton.jit
def entropy_back(x, target, logs, dloss, dx, WIDTH: tl.constexpr):
    row, k = tl.program_id(0), tl.arange(0, WIDTH)
    share = tl.exp(tl.load(x + row * WIDTH + k).to(tl.float32) - tl.load(logs + row))
    right = (k == tl.load(target + row).to(tl.int32)).to(tl.float32)
    tl.store(dx + row * WIDTH + k, tl.load(dloss + row) * (share - right))


def in_triton():
    return differentiable(
        lambda n, *a: gate[((n + 1023) // 1024,)](*a, n),
        lambda n, *a: gate_back[((n + 1023) // 1024,)](*a, n),
        lambda n, *a: norm[(n,)](*a, WIDTH, num_warps=2),
        lambda n, *a: norm_back[(n,)](*a, WIDTH, ROWS, num_warps=2),
        lambda n, *a: entropy[(n,)](*a, VOCABULARY, num_warps=8),
        lambda n, *a: entropy_back[(n,)](*a, VOCABULARY, num_warps=8),
    )


def in_cuda(device):
    options = [f"-DWIDTH={WIDTH}", f"-DROWS={ROWS}", f"-DVOCABULARY={VOCABULARY}"]
    module = CudaModule.compile(device, Path(__file__).with_name("frameworks.cu"), options)
    names = "gate", "gate_back", "rms", "rms_back", "entropy", "entropy_back"
    gate, gate_back, norm, norm_back, entropy, entropy_back = (CudaKernel(module, n) for n in names)
    return differentiable(
        lambda n, *a: gate.launch(CudaGrid.covering(n // 8, 128), *a, n),
        lambda n, *a: gate_back.launch(CudaGrid.covering(n // 8, 128), *a, n),
        lambda n, *a: norm.launch(CudaGrid(n, WIDTH // 8), *a),
        lambda n, *a: norm_back.launch(CudaGrid(n, WIDTH // 8), *a),
        lambda n, *a: entropy.launch(CudaGrid(n, 256), *a),
        lambda n, *a: entropy_back.launch(CudaGrid(n, 256), *a),
    )


def in_pytorch():
    return Layers(
        lambda a, b: (F.silu(a.float()) * b).to(b.dtype),
        lambda x, weight: F.rms_norm(x, (WIDTH,), weight, 1e-6),
        lambda x, target: F.cross_entropy(x.float(), target, reduction="none"),
    )


def differentiable(gate, gate_back, norm, norm_back, entropy, entropy_back):
    """Each of these launches a kernel, given its count of elements or blocks and its tensors."""

    class Gate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            gate(a.numel(), a, b, y := torch.empty_like(a))
            ctx.save_for_backward(a, b)
            return y

        @staticmethod
        def backward(ctx, dy):
            a, b = ctx.saved_tensors
            da, db = torch.empty_like(a), torch.empty_like(b)
            gate_back(a.numel(), a, b, dy.contiguous(), da, db)
            return da, db

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            y, scales = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
            norm(len(x), x, weight, y, scales)
            ctx.save_for_backward(x, weight, scales)
            return y

        @staticmethod
        def backward(ctx, dy):
            x, weight, scales = ctx.saved_tensors
            dx, parts = torch.empty_like(x), scales.new_empty(len(x) // ROWS, WIDTH)
            norm_back(len(parts), x, weight, scales, dy.contiguous(), dx, parts)
            return dx, parts.sum(0).to(weight.dtype)

    class Entropy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, target):
            loss = x.new_empty(len(x), dtype=torch.float32)
            entropy(len(x), x, target, loss, logs := torch.empty_like(loss))
            ctx.save_for_backward(x, target, logs)
            return loss

        @staticmethod
        def backward(ctx, dloss):
            x, target, logs = ctx.saved_tensors
            entropy_back(len(x), x, target, logs, dloss.contiguous(), dx := torch.empty_like(x))
            return dx, None

    return Layers(Gate.apply, Norm.apply, Entropy.apply)
