"""Plain launches in PyTorch beside Triton's, and in JAX beside XLA's own operation.

    python benchmarks/frameworks.py [torch] [jax]

Both sides have the same `autograd.Function`s, blocks and algorithms. Needs a GPU.
"""

import statistics
import sys
import time
from functools import partial

import torch
import torch.nn.functional as F
import triton
from frameworks_layers import VOCABULARY, WIDTH, in_cuda, in_pytorch, in_triton
from timing import describe, medians

from pycudadrv import CudaDevice

CHAIN, DEPTH, HEADS, BATCH, LENGTH = 40, 4, 8, 8, 256


class Transformer(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        torch.manual_seed(0)

        def weights(*shapes):
            return torch.nn.ParameterList(torch.randn(shape) / shape[0] ** 0.5 for shape in shapes)

        wide, narrow = (WIDTH, 3 * WIDTH), (3 * WIDTH, WIDTH)
        self.layers, self.embedding = layers, torch.nn.Embedding(VOCABULARY, WIDTH)
        self.norms = torch.nn.ParameterList(torch.ones(WIDTH) for _ in range(2 * DEPTH + 1))
        self.blocks = torch.nn.ModuleList(
            weights(wide, (WIDTH, WIDTH), wide, wide, narrow) for _ in range(DEPTH)
        )
        self.head = weights((WIDTH, VOCABULARY))

    def forward(self, tokens, targets):
        (gate, norm, entropy), x = self.layers, self.embedding(tokens)
        for at, (attend, mix, left, right, down) in enumerate(self.blocks):
            heads = (norm(x, self.norms[2 * at]) @ attend).view(BATCH, LENGTH, 3, HEADS, -1)
            seen = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
            x = x + seen.transpose(1, 2).reshape(x.shape) @ mix
            hidden = norm(x, self.norms[2 * at + 1])
            x = x + gate(hidden @ left, hidden @ right) @ down
        return entropy(norm(x, self.norms[-1]) @ self.head[0], targets).mean()


def inputs(grad):
    torch.manual_seed(0)
    return [torch.rand(1024, device="cuda").bfloat16().requires_grad_(grad) for _ in range(2)]


def forward_and_backward(layers, transform):
    (a, b), gate = inputs(True), transform(lambda a, b: layers.gate(a, b))
    return lambda: torch.autograd.grad(gate(a, b), (a, b), b)


def forward(layers, transform, count=1):
    def chain(a, b):
        for _ in range(count):
            b = layers.gate(a, b)
        return [b]

    a, b = inputs(False)
    return partial(transform(chain), torch.full_like(a, 1.28125), b)  # Its gate is about 1.


def training_step(layers, transform):
    model = Transformer(layers).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    tokens, targets = torch.randint(VOCABULARY, (2, BATCH * LENGTH), device="cuda")
    loss_of = transform(model)

    def step():
        optimizer.zero_grad()
        (loss := loss_of(tokens, targets)).backward()
        optimizer.step()
        return [loss.detach(), model.norms[0].grad]

    return step


def microseconds(function, calls):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e6


def compared(sides, build, expected, calls):
    torch.compiler.reset()
    timers = {}
    for side in sides:
        function = build(side)
        for found, wanted in zip(function(), expected, strict=True):
            assert (found - wanted).norm() < 0.1 * wanted.norm()
        timers[side] = partial(microseconds, function, calls)
        timers[side]()
    return medians(timers, 21)


def in_torch():
    describe(device := CudaDevice(0), torch, triton)
    sides = in_cuda(device), in_triton()
    eager, compiled = (lambda f: f), partial(torch.compile, fullgraph=True)
    graphed = partial(compiled, mode="reduce-overhead")
    cases = {  # What to make, how to transform it, the calls in a batch, and the launches in one.
        "Eager, forward": (forward, eager, 200, 1),
        "Eager, forward and backward": (forward_and_backward, eager, 100, 1),
        f"Compiled, a launch of {CHAIN} in a chain": (
            partial(forward, count=CHAIN),
            compiled,
            20,
            CHAIN,
        ),
        "Compiled, forward": (forward, compiled, 200, 1),
        "Compiled, forward and backward": (forward_and_backward, compiled, 100, 1),
        "Training step, eager": (training_step, eager, 10, 1),
        "Training step, compiled": (training_step, compiled, 10, 1),
        "Training step, reduce-overhead": (training_step, graphed, 10, 1),
    }
    print(f"{'µs':40}{'pycudadrv':>10}{'Triton':>10}   ratio, and with each side made first")
    for label, (make, transform, calls, launches) in cases.items():
        expected, build = make(in_pytorch(), eager)(), partial(make, transform=transform)
        # PyTorch's CUDA graphs share their memory, so it may matter which side is made first.
        runs = [compared(order, build, expected, calls) for order in (sides, sides[::-1])]
        ours, theirs = (statistics.mean(run[side] for run in runs) / launches for side in sides)
        ratios = [ours / theirs, *(run[sides[0]] / run[sides[1]] for run in runs)]
        print(f"{label:40}{ours:10.1f}{theirs:10.1f}  ", *(f"{each:.2f}" for each in ratios))


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["torch", "jax"]
    if "torch" in wanted:
        in_torch()
    if "jax" in wanted:
        import frameworks_jax

        frameworks_jax.main()
