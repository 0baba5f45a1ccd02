"""Which parameters a product uses: its key in the database, and the entry found."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import CudaDevice, tuning
from .._checks import flag, integer, refusal, shown
from ._layout import DType, Form, Layout
from ._parameters import GemmParameters, broken
from ._slicing import long_slices, thin_class

DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
SIZES = (256, 512, 1024, 2048, 4096)
_LEVELS = "device", "architecture", "nearest architecture", "default"
_NAMES = {field.name for field in dataclasses.fields(GemmParameters)}


def gemm_parameters(
    device: CudaDevice,
    dtype: DTypeLike,
    m: int,
    n: int,
    k: int,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
) -> tuning.Match:
    """Return the parameters that `gemm` uses for a product, and where they come from.

    It reads the tuning file, and neither compiles nor launches.

    Args:
        device: The `CudaDevice` that would run the product.
        dtype: float32 or float64.
        m: The rows of the result.
        n: The columns of the result.
        k: The length of each sum.
        trans_a: Whether `a` is given transposed, as `k` by `m`.
        trans_b: Whether `b` is given transposed, as `n` by `k`.

    Returns:
        A `tuning.Match`. Print it to see the entry. Its `parameters` are the keywords of a
        `GemmParameters`.

    Raises:
        IllegalArgumentException: The dtype is another, or a size is negative.
    """
    found = classes(integer(m, "m", 0), integer(n, "n", 0), integer(k, "k", 0))
    return look_up(device, form_of(dtype, trans_a, trans_b), found, tuning.Database())


def form_of(dtype: DTypeLike, trans_a: bool, trans_b: bool) -> Form:
    return Form(_dtype(dtype), flag(trans_a, "trans_a"), flag(trans_b, "trans_b"))


def _dtype(given: Any) -> DType:
    try:
        if given is not None:
            return DTYPES[DTYPES.index(np.dtype(given))]
    except (TypeError, ValueError):
        pass
    raise refusal("dtype", "float32 or float64", given)


def classes(m: int, n: int, k: int) -> tuple[str, ...]:
    """Return the size classes whose entries suit a product, the best first."""
    square = str(_square_class(m, n, k))
    if thin := thin_class(m, n, k):
        return f"{thin} {'rows' if m < n else 'columns'}", square
    return (square,)


def _square_class(m: int, n: int, k: int) -> int:
    """Return the nearest of SIZES to the side of a square result that keeps as many blocks busy.

    A thin result counts as smaller, since large tiles would be mostly empty.
    """
    area = min(m * n * long_slices(m, n, k), max(8 * min(m, n), SIZES[1]) ** 2)
    return next((size for size in SIZES if area < 2 * size * size), SIZES[-1])


def key_of(device: CudaDevice, form: Form, size_class: str) -> tuning.Key:
    letters = "NT"[form.trans_a] + "NT"[form.trans_b]
    return tuning.Key.of(device, "gemm", form.dtype, letters, size_class)


def look_up(
    device: CudaDevice, form: Form, classes: tuple[str, ...], database: tuning.Database
) -> tuning.Match:
    """Return the entry of the first of `classes`, unless another's is for a closer device."""

    def check(parameters: Mapping[str, Any]) -> None:
        layout_of(parameters, form).check(device)

    default = vars(GemmParameters())
    matches = [database.lookup(key_of(device, form, each), default, check) for each in classes]
    return min(matches, key=lambda match: _LEVELS.index(match.level))


def layout_of(parameters: Mapping[str, Any], form: Form) -> Layout:
    if unknown := parameters.keys() - _NAMES:
        raise broken(f"there is no parameter {shown(min(unknown))}")
    return Layout(GemmParameters(**parameters), form)
