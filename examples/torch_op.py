"""A fused RMSNorm in bfloat16 with its gradient, in PyTorch and under torch.compile.

Without a GPU, it runs on CPU tensors with the simulator. Needs PyTorch and NVRTC.
"""

from pathlib import Path

import torch

import pycudadrv.torch  # noqa: F401  (It lets torch.compile trace a launch.)
from pycudadrv import Cuda, CudaDevice, CudaGrid, CudaKernel, CudaModule

has_gpu = torch.cuda.is_available() and Cuda.get_device_count()
device = CudaDevice(0) if has_gpu else CudaDevice.simulated(strict=True)
module = CudaModule.compile(device, Path(__file__).parent / "kernels/rms_norm.cu")
# `x` may be some columns of a wider matrix, since both kernels take its stride.
forward = CudaKernel(module, "forward", strided=["x"])
backward = CudaKernel(module, "backward", strided=["x"])
EPSILON, THREADS = 1e-6, 128


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        x, (rows, width) = x if x.stride(1) == 1 else x.contiguous(), x.shape
        y, scales = x.new_empty(rows, width), x.new_empty(rows, dtype=torch.float32)
        forward.launch(CudaGrid(rows, THREADS), x, x.stride(0), weight, y, scales, width, EPSILON)
        ctx.save_for_backward(x, weight, scales)
        return y

    @staticmethod
    def backward(ctx, dy):
        (x, weight, scales), (rows, width) = ctx.saved_tensors, dy.shape
        dx, dw = x.new_empty(rows, width), torch.zeros_like(weight, dtype=torch.float32)
        grid = CudaGrid(rows, THREADS)
        backward.launch(grid, x, x.stride(0), weight, dy.contiguous(), scales, dx, dw, width)
        return dx, dw.to(weight.dtype)


# The rest checks it against PyTorch's own.
torch.manual_seed(0)
PLACE, ROWS, WIDTH = ("cuda", 4096, 1024) if has_gpu else ("cpu", 6, 200)


def ours(qkv, weight):
    return RMSNorm.apply((qkv * 2)[:, :WIDTH], weight)


def theirs(qkv, weight):
    x = (qkv * 2)[:, :WIDTH].float()
    return torch.nn.functional.rms_norm(x, (WIDTH,), weight.float(), EPSILON).bfloat16()


def step(layer, qkv, weight, dy):
    y = layer(qkv, weight)
    return y.detach(), *torch.autograd.grad(y, (qkv, weight), dy)


# On a CPU, the default backend would need a C++ compiler.
options = {"mode": "reduce-overhead"} if has_gpu else {"backend": "aot_eager"}
for how, layer in ("Eager", ours), ("Compiled", torch.compile(ours, fullgraph=True, **options)):
    for _ in range(3):  # A CUDA graph is warmed up, recorded, and only then replayed.
        shapes = (ROWS, 3 * WIDTH), (WIDTH,), (ROWS, WIDTH)
        given = [torch.randn(s, device=PLACE).bfloat16().requires_grad_() for s in shapes]
        torch.testing.assert_close(step(layer, *given), step(theirs, *given), rtol=0.02, atol=0.02)
    print(f"{how}, on {device.get_name()}: the result and both gradients match PyTorch's")
