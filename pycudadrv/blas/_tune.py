"""`tune_gemm`: the product's parameter space, handed to the tuner."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import CudaBuffer, CudaDevice, IllegalArgumentException, tuning
from .._checks import instance, integer, refusal
from .._common.cpp import kernel_files
from .._common.devices import require_real_times
from . import _choice
from ._layout import WIDEST, DType, Form
from ._parameters import GemmParameters
from ._program import OPTIONS

_SPACE: dict[str, list[Any]] = {
    "threads_m": [8, 16, 32],
    "depth": [8, 16, 32, 64],
    "threads_n": [8, 16, 32],
    "items_m": [2, 4, 8, 16],
    "items_n": [2, 4, 8, 16],
    "fetch_a": ["shared", "async"],
    "fetch_b": ["shared", "async"],
    "loaders_along": [0],
    "loaders_across": [0],
    "warp_m": [4, 8],
    "stages": [2, 3, 4, 6],
    "group": [1, 4, 8, 16],
    "resident": [1, 2, 3, 4],
}
_BY_ITEMSIZE = {
    4: {"vector": [2, 4], "step": [1], "mma": [0]},
    8: {"vector": [2], "step": [4, 8], "mma": [0, 8, 16]},
}
_THIN = {"threads_m": [4, 8, 16, 32], "threads_n": [4, 8, 16, 32]}
_REGISTERS = 1 << 16
_LONGEST_SIDE, _MOST_ELEMENTS = 1 << 14, 1 << 28


def tune_gemm(
    device: CudaDevice,
    dtype: DTypeLike = np.float32,
    size: int | tuple[int, int, int] = 4096,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    budget: float = 60,
    database: tuning.Database | None = None,
    quiet: bool = False,
) -> tuning.Results:
    """Search for the fastest parameters of `gemm` for one kind of product, and store them.

    It returns when the search ends, or at Ctrl-C. Each candidate is checked against a float64
    product of random matrices. The set in use is tried first, so even a short search stores
    nothing that it measured as slower.

    Args:
        device: The GPU to tune.
        dtype: float32 or float64.
        size: The side of square matrices, up to 16384, or `(m, n, k)` with at most 2**28 elements
            in a matrix. The best set is stored for the size class of that shape.
        trans_a: Whether `a` is given transposed, as `k` by `m`.
        trans_b: Whether `b` is given transposed, as `n` by `k`.
        budget: Seconds to search for. A trial that has begun is finished.
        database: Where to store the best set, or None for the default one, which `gemm` reads.
        quiet: Whether to leave out the progress and the table of results.

    Returns:
        The `tuning.Results` of the search.

    Raises:
        GpuNotSupportedException: The device is the simulator, or NVRTC is not installed.
        IllegalArgumentException: `dtype` or `size` is not as above.
        TuningFileException: The database cannot be written. That is tried before the search.
        TuningException: No candidate gave the right result.
    """
    form, (m, n, k) = _choice.form_of(dtype, trans_a, trans_b), _shape(size)
    shapes = (m, k)[:: -1 if form.trans_a else 1], (k, n)[:: -1 if form.trans_b else 1], (m, n)
    x, y, z = (columns * form.dtype.itemsize % WIDEST == 0 for _, columns in shapes)
    form = form._replace(aligned=(x, y, z))
    database = instance(database or tuning.Database(), tuning.Database, "database")
    require_real_times(device)
    database.require_writable()
    classes = _choice.classes(m, n, k)
    in_use: dict[str, Any] = _choice.look_up(device, form, classes, database).parameters
    # What is best for another transposition or size is often close.
    others = [Form(form.dtype, x, y) for x in (False, True) for y in (False, True)]
    near = [
        _choice.look_up(device, other, each, database).parameters
        for each in ([classes] if len(classes) > 1 else [(str(side),) for side in _choice.SIZES])
        for other in others
    ]
    first = [vars(GemmParameters(**each)) for each in [in_use, *near]]

    def worth_trying(parameters: Mapping[str, Any]) -> bool:
        try:
            _choice.layout_of(parameters, form).check(device)
        except IllegalArgumentException:
            return False
        return parameters == first[0] or _fits_registers(GemmParameters(**parameters), form.dtype)

    # First, so that a size too large fails before the host has spent minutes on it.
    left, right, out = (CudaBuffer.empty(device, shape, form.dtype) for shape in shapes)
    key = _choice.key_of(device, form, classes[0])
    if not quiet:
        print(f"Tuning {key}", flush=True)
    a, b, product = _problem(m, n, k, form.dtype)
    left.copy_from(a.T if form.trans_a else a)
    right.copy_from(b.T if form.trans_b else b)
    out.fill_byte(0xFF, out.get_length())  # NaNs, which show an element that was not written.
    space = _SPACE | _BY_ITEMSIZE[form.dtype.itemsize] | (_THIN if len(classes) > 1 else {})
    results = tuning.tune(
        device,
        lambda parameters: _choice.layout_of(parameters, form).source(),
        "gemm",
        space={name: space[name] for name in first[0]},
        constraints=[worth_trying],
        first=first,
        grid=lambda parameters: _choice.layout_of(parameters, form).grid(m, n),
        # One slice takes all of k, whatever the depth.
        arguments=[m, n, k, 0, 1 << 32, 1, left, right, 0, out, None],
        expected={9: product},
        rtol=0,
        # Several times the rounding of a sum of that length, and far less than one missing term.
        atol=4 * k * float(np.finfo(form.dtype).eps),
        budget=budget,
        options=OPTIONS,
        headers=kernel_files(__package__),
        quiet=quiet,
    )
    if any(trial.status == "ok" for trial in results.trials):
        database.store(key, results.best.parameters, round(results.best.milliseconds or 0, 5))
    return results


def _fits_registers(p: GemmParameters, dtype: DType) -> bool:
    """Return whether the sums, two steps' operands and some addresses leave no need to spill."""
    operands = (p.items_m + p.items_n // 2) * p.step // 4 if p.mma else p.items_m + p.items_n
    needed = (p.items_m * p.items_n + 2 * operands) * dtype.itemsize // 4 + 16
    return needed <= min(255, _REGISTERS // (p.threads * p.resident))


def _shape(size: object) -> tuple[int, int, int]:
    if not isinstance(size, tuple | list):
        return (integer(size, "size", 1, _LONGEST_SIDE),) * 3
    if len(size) == 3:
        m, n, k = (integer(each, "each of size", 1) for each in size)
        if max(m * k, k * n, m * n) <= _MOST_ELEMENTS:
            return m, n, k
    raise refusal("size", "a side, or (m, n, k) with at most 2**28 elements in a matrix", size)


def _problem(m: int, n: int, k: int, dtype: DType) -> tuple[Any, Any, Any]:
    random = np.random.default_rng(0)
    a, b = (random.uniform(-1, 1, shape).astype(dtype) for shape in ((m, k), (k, n)))
    return a, b, np.matmul(a, b, dtype=np.float64)
