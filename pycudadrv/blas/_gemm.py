"""`gemm`: checks a product's arguments, and launches it."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .. import CudaBuffer, CudaDevice, CudaStream, IllegalArgumentException, tuning
from .._checks import flag, instance, refusal
from .._common.arrays import check_stream, opened
from .._common.memo import REFUSALS, Memo
from .._tracing import untraced
from . import _choice
from ._layout import WIDEST, DType, Form
from ._parameters import GemmParameters
from ._program import Plan, program

_MOST_FLOAT32 = float(np.finfo(np.float32).max)
_NUMBERS = frozenset({int, float, np.float32, np.float64})
_memo: Memo[Plan] = Memo(GemmParameters)


class _Matrix(NamedTuple):
    buffer: CudaBuffer
    dtype: DType
    shape: tuple[int, ...]
    start: int
    end: int
    #: Whether every row starts where the widest access may.
    aligned: bool


@untraced
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 0,
    trans_a: bool = False,
    trans_b: bool = False,
    stream: Any = None,
    parameters: GemmParameters | None = None,
) -> Any:
    """Queue `c = alpha * op(a) @ op(b) + beta * c`, where `op` may transpose. It does not wait.

    The matrices are two-dimensional typed buffers or other libraries' arrays, C-contiguous, on one
    device, and all float32 or all float64. Float32 is never rounded to TF32. The first call of a
    kind compiles its kernel, and the disk cache keeps that.

    Args:
        a: The left matrix, `m` by `k`.
        b: The right matrix, `k` by `n`.
        c: The result, `m` by `n`, which may not overlap `a` or `b`. None for a new pooled buffer.
        alpha: The factor of the product. With 0, `a` and `b` are not read.
        beta: The factor of what `c` held. With 0, `c` is not read.
        trans_a: Whether `a` is given transposed, as `k` by `m`.
        trans_b: Whether `b` is given transposed, as `n` by `k`.
        stream: A `CudaStream` or another library's stream. None means the current stream of the
            arrays' library, or else the default stream.
        parameters: The set to generate the kernel from, or None for the tuning database's.

    Returns:
        `c`, or the new `CudaBuffer`.

    Raises:
        IllegalArgumentException: Shapes, dtypes or devices do not match; a matrix is not as above;
            `c` is read-only or overlaps an input; `beta` is not 0 and there is no `c`; or
            `parameters` does not suit the dtype or the device. Nothing is written.
        IllegalStateException: A buffer or the stream is closed.
        OutOfMemoryCudaException: There is no room for the result or for scratch memory.
        GpuNotSupportedException: NVRTC is not installed.
    """
    kinds = None
    if type(alpha) in _NUMBERS and type(beta) in _NUMBERS:
        state = not alpha, not beta, tuning.Database.revision()
        kinds, plan = _memo.find((a, b, c, trans_a, trans_b, parameters), state)
        if plan:
            try:
                if alpha == 1 and not beta:
                    return plan.launch(1, a, b, 0, c, stream)
                dtype = plan.dtype
                alpha, beta = _factor(alpha, "alpha", dtype), _factor(beta, "beta", dtype)
                return plan.launch(alpha, a, b, beta, c, stream)
            except REFUSALS:
                pass

    check_stream(stream)
    trans_a, trans_b = flag(trans_a, "trans_a"), flag(trans_b, "trans_b")
    known = [each.device for each in (a, b, c) if isinstance(each, CudaBuffer)]
    left = _matrix(a, "a", stream, known[0] if known else None, None)
    dtype, device = left.dtype, left.buffer.device
    right = _matrix(b, "b", stream, device, left)
    alpha, beta = _factor(alpha, "alpha", dtype), _factor(beta, "beta", dtype)
    m, k = left.shape[:: -1 if trans_a else 1]
    depth, n = right.shape[:: -1 if trans_b else 1]
    if k != depth:
        raise IllegalArgumentException(
            f"a{'.T' * trans_a} is {m} by {k} and b{'.T' * trans_b} is {depth} by {n}; the first "
            "needs as many columns as the second has rows, so check trans_a and trans_b"
        )
    if isinstance(stream, CudaStream) and stream.device != device:
        raise IllegalArgumentException(
            f"the stream is on {stream.device} and a on {device}; give a stream of that device"
        )
    out = None if c is None else _matrix(c, "c", stream, device, left)
    if stream is None:
        stream = CudaStream.for_arrays(device, left.buffer, right.buffer, out and out.buffer)
    if out is None:
        if beta:
            raise IllegalArgumentException("beta is not 0, so there must be a c to add; give one")
        c = CudaBuffer.empty(device, (m, n), dtype, stream)
        out = _matrix(c, "c", stream, device, left)
    _check_output(out, (m, n), left, right)

    form = Form(dtype, trans_a, trans_b, (left.aligned, right.aligned, out.aligned))
    if parameters is None:
        parameters = _tuned(device, form, _choice.classes(m, n, k), tuning.Database.revision())
    product = program(device, form, instance(parameters, GemmParameters, "parameters"))
    if m and n:
        plan = Plan(product, m, n, k if alpha else 0)
        plan.launch(alpha, left.buffer, right.buffer, beta, out.buffer, stream)
        _memo.keep(kinds, plan)
    return c


def _matrix(
    given: Any, what: str, stream: Any, device: CudaDevice | None, a: _Matrix | None
) -> _Matrix:
    buffer, start = opened(given, what, stream, device)
    dtype, shape = buffer.dtype, buffer.shape
    if dtype is None or shape is None or len(shape) != 2:
        raise IllegalArgumentException(
            f"{what} must be a matrix, and is {buffer}; give a buffer a dtype and two dimensions "
            "with view(dtype, shape)"
        )
    if dtype not in _choice.DTYPES:
        raise IllegalArgumentException(f"{what} holds {dtype}; convert it to float32 or float64")
    if a and dtype != a.dtype:
        raise IllegalArgumentException(f"{what} holds {dtype} and a {a.dtype}; convert one of them")
    if a and buffer.device != a.buffer.device:
        raise IllegalArgumentException(
            f"{what} is on {buffer.device} and a on {a.buffer.device}; copy it over with "
            "CudaBuffer.from_array"
        )
    if start % dtype.itemsize:
        raise IllegalArgumentException(
            f"{what} is not aligned for {dtype}; copy it with CudaBuffer.from_array"
        )
    aligned = (start | shape[1] * dtype.itemsize) % WIDEST == 0
    return _Matrix(buffer, dtype, shape, start, start + buffer.get_length(), aligned)


def _factor(given: Any, what: str, dtype: DType) -> float:
    try:
        if type(given) in _NUMBERS or isinstance(given, numbers.Real):
            value = float(given)
            if not _MOST_FLOAT32 < abs(value) < math.inf or dtype.itemsize == 8:
                return value
    except OverflowError:
        pass
    raise refusal(what, f"a real number that {dtype} holds", given)


def _check_output(c: _Matrix, shape: tuple[int, int], a: _Matrix, b: _Matrix) -> None:
    if c.shape != shape:
        raise IllegalArgumentException(f"c has the shape {c.shape}; the product needs {shape}")
    if c.buffer.is_read_only:
        raise IllegalArgumentException("c is read-only; copy it with CudaBuffer.from_array")
    for name, other in ("a", a), ("b", b):
        if max(c.start, other.start) < min(c.end, other.end):
            raise IllegalArgumentException(f"c overlaps {name}; give it memory of its own")


@functools.lru_cache(maxsize=1024)
def _tuned(
    device: CudaDevice, form: Form, classes: tuple[str, ...], revision: Hashable
) -> GemmParameters:
    found: dict[str, Any] = _choice.look_up(device, form, classes, tuning.Database()).parameters
    return GemmParameters(**found)
