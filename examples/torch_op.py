"""A fused RMSNorm in bfloat16 as a PyTorch operator with a backward pass.

No launch names a stream, so each runs where PyTorch's own kernels do. Without a GPU, the same
operator runs on CPU tensors with the simulator. Needs PyTorch and NVRTC.
"""

from pathlib import Path

import numpy as np
import torch

from pycudadrv import Cuda, CudaDevice, CudaGrid, CudaKernel, CudaModule

has_gpu = torch.cuda.is_available() and Cuda.get_device_count()
device = CudaDevice(0) if has_gpu else CudaDevice.simulated(strict=True)
module = CudaModule.compile(device, Path(__file__).parent / "kernels/rms_norm.cu")
# `x` may be some columns of a wider matrix, since both kernels take its stride.
forward = CudaKernel(module, "forward", strided=[0])
backward = CudaKernel(module, "backward", strided=[0])
EPSILON, THREADS = 1e-6, 128


def outputs(x, weight):
    return x.new_empty(x.shape), x.new_empty(len(x), dtype=torch.float32)


def gradients(x, weight, dy, scales):
    return x.new_empty(x.shape), torch.zeros_like(weight, dtype=torch.float32)


def grid(x):
    return CudaGrid.covering(len(x) * THREADS, THREADS)


@torch.library.custom_op("example::rms_norm", mutates_args=())
def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    x, (y, scales) = x if x.stride(1) == 1 else x.contiguous(), outputs(x, weight)
    forward.launch(grid(x), x, x.stride(0), weight, y, scales, x.shape[1], EPSILON)
    return y, scales


@torch.library.custom_op("example::rms_norm_backward", mutates_args=())
def rms_norm_backward(
    x: torch.Tensor, weight: torch.Tensor, dy: torch.Tensor, scales: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    x, (dx, dw) = x if x.stride(1) == 1 else x.contiguous(), gradients(x, weight, dy, scales)
    backward.launch(grid(x), x, x.stride(0), weight, dy.contiguous(), scales, dx, dw, x.shape[1])
    return dx, dw


def remember(ctx, inputs, output):
    ctx.save_for_backward(*inputs, output[1])


def differentiate(ctx, dy, _):
    x, weight, scales = ctx.saved_tensors
    dx, dw = rms_norm_backward(x, weight, dy, scales)
    return dx, dw.to(weight.dtype)


rms_norm.register_fake(outputs)
rms_norm_backward.register_fake(gradients)
rms_norm.register_autograd(differentiate, setup_context=remember)

# The rest checks the operator against PyTorch's own.
torch.manual_seed(0)
PLACE, ROWS, WIDTH = ("cpu", 6, 200) if device.is_simulated else ("cuda", 4096, 1024)


def random(*shape):
    return torch.randn(shape, device=PLACE, dtype=torch.bfloat16)


def ours(qkv, weight):
    return rms_norm((qkv * 2)[:, :WIDTH], weight)[0] + 1


def theirs(qkv, weight):
    x = (qkv * 2)[:, :WIDTH].float()
    return torch.nn.functional.rms_norm(x, (WIDTH,), weight.float(), EPSILON).bfloat16() + 1


def step(layer, qkv, weight, dy):
    y = layer(qkv, weight)
    return y.detach(), *torch.autograd.grad(y, (qkv, weight), dy)


def inputs():
    qkv, weight = random(ROWS, 3 * WIDTH).requires_grad_(), torch.nn.Parameter(random(WIDTH))
    return qkv, weight, random(ROWS, WIDTH)


def check(how, results, arguments):
    torch.testing.assert_close(results, step(theirs, *arguments), rtol=0.02, atol=0.02)
    print(f"{how}: the result and both gradients match PyTorch's")


def peak_bytes(passed):
    """Queue a loop far ahead of the GPU, so that any tensor that a launch held would pile up."""
    weight = random(WIDTH)
    torch.cuda.reset_peak_memory_stats()
    torch.cuda._sleep(100_000_000)
    for _ in range(100):
        x = random(ROWS, WIDTH)
        y, scales = outputs(x, weight)
        forward.launch(grid(x), passed(x), WIDTH, *map(passed, (weight, y, scales)), WIDTH, EPSILON)
    return torch.cuda.max_memory_allocated()


arguments = inputs()
check(f"Eager, on {device.get_name()}", step(ours, *arguments), arguments)
if not device.is_simulated:
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # A launch on any other stream would now run too early.
        arguments = inputs()
        check("On a side stream", step(ours, *arguments), arguments)

    arguments, graph = inputs(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(ours, *arguments)
    arguments[0].detach().normal_()
    graph.replay()
    check("In a graph", results, arguments)

    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):  # It warms up, records, and only then replays.
        torch.compiler.cudagraph_mark_step_begin()
        arguments = inputs()
        results = [each.clone() for each in step(compiled, *arguments)]
    check("Compiled", results, arguments)

    peaks = peak_bytes(lambda x: x), peak_bytes(lambda x: np.uint64(x.data_ptr()))
    assert peaks[0] == peaks[1], peaks
    print(f"Peak memory is {peaks[0] >> 20} MiB, which matches that with raw pointers")
