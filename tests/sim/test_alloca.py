"""The bounds and lifetime of blocks from alloca, and memory after discard."""

import numpy as np
import pytest

from pycudadrv import (
    CudaGrid,
    CudaKernel,
    CudaModule,
    HardwareStackErrorCudaException,
    IllegalAddressCudaException,
)
from support import HEADER, zeros

KERNEL = """
.func (.reg .b64 block) inner() { alloca.u64 block, 8; st.local.u8 [block], 1; ret; }
.entry k(.param .u64 out) {
    .reg .b64 size, block, at, saved, p; .reg .b32 r; .reg .pred q;
    ld.param.u64 p, [out]; mov.u32 r, %tid.x; cvt.u64.u32 size, r; add.u64 size, size, 3;
    stacksave.u64 saved; alloca.u64 block, size; add.u64 at, block, size;
    st.local.u8 [at+-1], 7;
    STATEMENTS
    st.global.u32 [p], r;
}"""


def run(device, statements):
    out, module = zeros(device, 32, np.int32), HEADER + KERNEL.replace("STATEMENTS", statements)
    CudaKernel(CudaModule(device, module), "k").launch(CudaGrid(1, 5), out)
    return out.to_array()[0]


def test_a_block_is_reached_through_a_generic_address_and_is_given_back(strict):
    assert run(strict, "cvta.local.u64 at, at; ld.u8 r, [at+-1];") == 7
    assert run(strict, "cvta.local.u64 at, block; isspacep.local q, at; selp.b32 r, 1, 0, q;") == 1
    regions = strict._context.backend._memory.regions.values()
    assert not [each for each in regions if each.label == "the block from alloca"]


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("st.local.u8 [at], 1;", "(?s)check the index.*0 bytes past .* from alloca of 3 bytes"),
        ("ld.local.u8 r, [block+-1];", "1 bytes before the start of the block from alloca"),
        ("ld.local.u8 r, [block];", "uninitialised read of 1 byte in local memory"),
        ("stackrestore.u64 saved; ld.local.u8 r, [at+-1];", "(?s)freed memory.*from alloca"),
        ("call (at), inner; ld.local.u8 r, [at];", "(?s)freed memory.*from alloca of 8 bytes"),
        ("discard.global.L2 [p], 128; ld.global.u32 r, [p+4];", "uninitialised read of 4 bytes"),
    ],
)
def test_a_bad_access(strict, statements, message):
    with pytest.raises(IllegalAddressCudaException, match=message):
        run(strict, statements)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("alloca.u64 at, 1020;", "overflows the stack of 1024 bytes; .*Limit.STACK_SIZE"),
        ("alloca.u64 at, -1;", "overflows the stack"),
        ("stackrestore.u64 at;", "which is not on the stack"),
    ],
)
def test_a_bad_stack(sim, statements, message):
    with pytest.raises(HardwareStackErrorCudaException, match=message):
        run(sim, statements)
