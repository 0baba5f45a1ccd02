"""Merging, hoisting and proving change nothing: random kernels against checks written in C++."""

import os
import random

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule, OutOfBoundsException

SEED, COUNT = int(os.environ.get("BOUNDS_SEED", "0")), 16  # Another seed makes other kernels.
PRELUDE = """
template <bool BY_HAND>
__device__ unsigned get(const unsigned* p, long long i, int length, unsigned& bad) {
  if (BY_HAND && (i < 0 || i >= length)) { bad = 1; return 0; }
  return p[i];
}
"""


class Writer:
    def __init__(self, seed):
        self.random, self.names = random.Random(seed), ["t", "a", "b"]
        self.pick = self.random.choice

    def index(self):
        u, v, small = self.pick(self.names), self.names[-1], self.random.randint(-2, 5)
        return self.pick(
            [
                *(
                    f"{v} + {small}",
                    f"{u} + {v}",
                    f"{v} * b + {u}",
                    f"a - {v}",
                    f"{v} ^ {small & 7}",
                ),
                *(f"({u} + {v}) & {self.pick([15, 31, 63])}", f"2 * {v} + {small}", f"{v} >> 1"),
                *(f"(long long){v} * b", f"unsigned({v} + {small})", f"sum % {self.pick([9, 40])}"),
            ]
        )

    def read(self, index):
        array = self.pick(["x, {}, nx", "y, {}, ny", "tile, {}, 32", "p, {}, np"]).format(index)
        return f"sum = sum * 3 + get<BY_HAND>({array}, bad);"

    def condition(self):
        left = self.pick([*self.names, "sum % 3"])
        return f"{left} {self.pick(['<', '>', '!=', '>='])} {self.pick([*self.names, 1, 8, 20])}"

    def loop(self, depth, *, is_uniform):
        k, step = f"k{len(self.names)}", self.pick([1, 1, 2, 3, "b"])
        low, high = self.pick([0, 1, "b"] + ["t"] * (not is_uniform)), self.pick(["a", "a + b", 9])
        head = self.pick(
            [
                f"{k} = {low}; {k} {self.pick(['<', '<='])} {high}; {k} += {step}",
                f"{k} = {high}; {k} {self.pick(['>', '>='])} {low}; {k} -= {step}",
            ]
        )
        self.names.append(k)
        body = self.block(depth + 1, is_uniform=is_uniform)
        body += "" if is_uniform else self.pick(["", "", f"if ({self.condition()}) break;"])
        self.names.pop()
        return self.pick(["", "\n#pragma unroll 1\n"]) + f"for (int {head}) {{ {body} }}"

    def statement(self, depth, *, is_uniform):
        kind = self.random.randrange(4 if depth > 1 else 8)
        if kind < 2:
            return self.read(self.index())
        if kind == 2:
            index = self.index()
            return "".join(self.read(f"({index}) + {step}") for step in range(3))
        if kind == 3:
            swap = "p = p == x ? y : x; np = p == x ? nx : ny;"
            return self.pick([swap, "__syncthreads();" * is_uniform])
        if kind < 6:
            then, otherwise = (self.block(depth + 1, is_uniform=False) for _ in range(2))
            return f"if ({self.condition()}) {{ {then} }}" + self.pick(
                ["", f"else {{ {otherwise} }}"]
            )
        return self.loop(depth, is_uniform=is_uniform and kind == 7)

    def block(self, depth, *, is_uniform):
        count = self.random.randint(1, 3) + (not depth)
        return "\n".join(self.statement(depth, is_uniform=is_uniform) for _ in range(count))


def kernel(number):
    return f"""
template <bool BY_HAND>
__global__ void k{number}(const unsigned* x, int nx, const unsigned* y, int ny,
    int a, int b, uint2* out) {{
  __shared__ unsigned tile[32];
  const unsigned* p = x;
  int t = threadIdx.x, np = nx;
  unsigned sum = 1, bad = 0;
  for (int i = t; i < 32; i += blockDim.x) tile[i] = i + a;
  __syncthreads();
  {Writer(SEED * COUNT + number).block(0, is_uniform=True)}
  out[t] = {{sum, bad}};
}}"""


@pytest.fixture(scope="module")
def modules(device):
    source = PRELUDE + "".join(map(kernel, range(COUNT)))
    names = ([f"k{n}<{by_hand}>" for n in range(COUNT)] for by_hand in ("true", "false"))
    pairs = zip(names, (False, True), strict=True)
    return [CudaModule.compile(device, source, names=n, check_bounds=c) for n, c in pairs]


@pytest.mark.parametrize("number", range(COUNT))
def test_it_skips_exactly_the_bad_reads(device, modules, number):
    by_hand, checked = (CudaKernel(each, f"k{number}") for each in modules)
    memory = CudaBuffer.from_array(device, np.arange(1, 2049, dtype=np.uint32))
    draw, out = random.Random(number), CudaBuffer.empty(device, (40, 2), np.uint32)
    for _ in range(12):
        nx, ny = (draw.choice([draw.randint(1, 60), 1000]) for _ in "xy")
        threads = draw.choice([1, 4, 16, 40])
        x, y = memory[8 : 8 + nx], memory[8 + nx : 8 + nx + ny]
        arguments = CudaGrid(1, threads), x, nx, y, ny, draw.randint(0, 30), draw.randint(1, 3), out
        by_hand.launch(*arguments)
        sums, bad = out[:threads].to_array().T
        checked.launch(*arguments)
        if bad.any():
            with pytest.raises(OutOfBoundsException, match="read of"):
                device.synchronize()
        np.testing.assert_array_equal(out[:threads].to_array()[:, 0], sums)
