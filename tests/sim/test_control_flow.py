"""Random tangles of branches, calls and recursion, against one thread at a time in Python."""

import random

import pytest

from pycudadrv import CudaGrid, CudaKernel, CudaModule
from support import HEADER, zeros

REGISTERS, LABELS, FUNCTIONS, FUEL, THREADS = 5, 7, 3, 12, 75
WORD = 0xFFFFFFFF


def random_body(rng):
    """Statements under labels. Jumps go anywhere, so loops overlap and have several ways in."""
    kinds = ["mix"] * 4 + ["set", "guarded", "branch", "branch", "table", "call", "local"]
    return [
        [
            (rng.choice(kinds), *rng.choices(range(REGISTERS), k=3), rng.randrange(1, 1 << 16))
            for _ in range(rng.randrange(4))
        ]
        for _ in range(LABELS)
    ]


def to_ptx(index, body):
    lines = [
        f".func (.param .b32 out) f{index}(.param .align 4 .b8 in[8]) {{",
        f".reg .b32 r<{REGISTERS}>, fuel, t; .reg .pred p; .local .b32 cell;",
        "ld.param.b32 r0, [in]; ld.param.b32 fuel, [in+4]; st.local.b32 [cell], r0;",
        *(f"add.u32 r{n}, r0, {n};" for n in range(1, REGISTERS)),
    ]
    for label, statements in enumerate(body):
        lines.append(f"L{label}: sub.s32 fuel, fuel, 1; setp.lt.s32 p, fuel, 0; @p bra done;")
        for at, (kind, d, a, b, k) in enumerate(statements):
            test = f"and.b32 t, r{a}, {1 << k % 5}; setp.ne.u32 p, t, 0;"
            targets = ", ".join(f"L{(k + n) % LABELS}" for n in range(3))
            lines.append(
                {
                    "mix": f"mad.lo.u32 t, r{a}, {k}, r{b}; shr.u32 r{d}, t, 3;",
                    "set": f"mov.u32 r{d}, {k};",
                    "guarded": f"{test} @!p xor.b32 r{d}, r{d}, r{b};",
                    "branch": f"{test} @p bra L{k % LABELS};",
                    "table": f"T{label}_{at}: .branchtargets {targets};"
                    f"rem.u32 t, r{a}, 3; brx.idx t, T{label}_{at};",
                    "call": "{ .param .align 4 .b8 x[8]; .param .b32 y; shr.s32 t, fuel, 1;"
                    f"st.param.b32 [x], r{a}; st.param.b32 [x+4], t;"
                    f"call (y), f{k % FUNCTIONS}, (x); ld.param.b32 r{d}, [y]; }}",
                    "local": f"ld.local.b32 t, [cell]; st.local.b32 [cell], r{a}; mov.b32 r{d}, t;",
                }[kind]
            )
    total = [f"add.u32 r0, r0, r{n};" for n in range(1, REGISTERS)]
    return "\n".join([*lines, "done:", *total, "st.param.b32 [out], r0; ret; }"])


def evaluate(bodies, index, value, fuel):
    r, cell, label = [value + n & WORD for n in range(REGISTERS)], value, 0
    while label < LABELS and (fuel := fuel - 1) >= 0:
        statements, label = bodies[index][label], label + 1
        for kind, d, a, b, k in statements:
            if kind == "mix":
                r[d] = (r[a] * k + r[b] & WORD) >> 3
            elif kind == "set":
                r[d] = k
            elif kind == "guarded" and not r[a] >> k % 5 & 1:
                r[d] ^= r[b]
            elif kind == "call":
                r[d] = evaluate(bodies, k % FUNCTIONS, r[a], fuel >> 1)
            elif kind == "local":
                cell, r[d] = r[a], cell
            elif kind == "table" or (kind == "branch" and r[a] >> k % 5 & 1):
                label = (k + r[a] % 3 * (kind == "table")) % LABELS
                break
    return sum(r) & WORD


ENTRY = f"""
.entry k(.param .u64 results) {{
.reg .b32 i, v; .reg .b64 to; .param .align 4 .b8 x[8]; .param .b32 y;
mov.u32 i, %ctaid.x; mov.u32 v, %tid.x; mad.lo.u32 i, i, {THREADS // 3}, v;
st.param.v2.b32 [x], {{i, {FUEL}}}; call (y), f0, (x); ld.param.b32 v, [y];
ld.param.u64 to, [results]; mad.wide.u32 to, i, 4, to; st.global.b32 [to], v;
}}
"""


@pytest.mark.parametrize("seed", range(60))
def test_every_thread_takes_its_own_path(strict, seed):
    rng = random.Random(seed)
    bodies = [random_body(rng) for _ in range(FUNCTIONS)]
    text = HEADER + "\n".join(to_ptx(*each) for each in enumerate(bodies)) + ENTRY
    results = zeros(strict, THREADS, "u4")
    CudaKernel(CudaModule(strict, text), "k").launch(CudaGrid(3, THREADS // 3), results)
    assert results.to_array().tolist() == [evaluate(bodies, 0, i, FUEL) for i in range(THREADS)]
