"""PTX's constant expressions. Each value is the one that ptxas 13.0 assembles."""

import numpy as np
import pytest

from pycudadrv import CudaGrid, CudaKernel, CudaModule, InvalidPtxCudaException
from support import HEADER, zeros

MAX = 2**63 - 1
VALUES = {
    "~0 >> 1": MAX,
    "-1 >> 1": -1,
    "-1U >> 1": MAX,
    "-1 >> 1U": -1,
    "(1U - 2) / 2": MAX,
    "-8 / 2U": MAX - 3,
    "-7 / 2": -3,
    "(1 << 63) >> 63": -1,
    "(0x7fffffffffffffff + 1) >> 63": -1,
    "-9223372036854775808 >> 63": 1,
    "(-1 | 0) >> 1": -1,
    "(-1 & -1U) >> 1": MAX,
    "8 >> 65": 4,
    "-7 % 4": 1,
    "(7 % 4 - 5) >> 1": MAX,
    "-1 < 0": 1,
    "-1 < 0U": 0,
    "2 >= 2 == 1 != 0": 1,
    "((1U < 2U) - 2) >> 1": -1,
    "1 || 0 && 0": 1,
    "(.s64)~0 >> 1": -1,
    "(.u64)-1 >> 1": MAX,
    "1 ? 0 : 1 ? 2 : 3": 0,
    "(1 ? -1 : 0U) >> 1": -1,
    "WARP_SZ * 2": 64,
    "1.5 < 2.5": 1,
    "1.0 / 3.0": 1 / 3,
    "-(1.5)": -1.5,
    "0d3ff0000000000000 + 2.5e-1": 1.25,
}


def kernel_ptx(kind, expression):
    """The kernel stores the expression as a variable's, an element's and an operand's value."""
    return f"""{HEADER}
    .global .{kind} scalar = {expression};
    .global .{kind} array[WARP_SZ] = {{{expression}}};
    .entry values(.param .u64 out) {{
        .reg .u64 %p;
        .reg .{kind} %v;
        ld.param.u64 %p, [out];
        ld.global.{kind} %v, [scalar];
        st.{kind} [%p], %v;
        ld.global.{kind} %v, [array];
        st.{kind} [%p + 1 << 3], %v;
        mov.{kind} %v, {expression};
        st.{kind} [%p + WARP_SZ / 2], %v;
    }}"""


@pytest.mark.parametrize(("expression", "value"), VALUES.items())
def test_value(device, expression, value):
    kind, dtype = ("f64", np.float64) if isinstance(value, float) else ("s64", np.int64)
    out = zeros(device, 3, dtype)
    CudaKernel(CudaModule(device, kernel_ptx(kind, expression)), "values").launch(
        CudaGrid(1, 1), out
    )
    assert out.to_array().tolist() == [value] * 3


def test_a_mask_picks_a_byte_of_a_number(device):
    module = CudaModule(device, HEADER + ".global .u8 x[] = {0xFF(258), 0xFF00(256 + 2)};")
    module.get_global("x").copy_to(result := bytearray(2))
    assert list(result) == [2, 1]


@pytest.mark.parametrize(
    "expression",
    ["1 2", "1 / 0", "1 % 0", "0 && 1 / 0", "1.5 < 2", "!1.0", "(.s64)1.5", "(.u32)1", "1 ? 2"],
)
def test_refused(device, expression):
    with pytest.raises(InvalidPtxCudaException, match="line 4"):
        CudaModule(device, f"{HEADER}.global .s64 x = {expression};")
