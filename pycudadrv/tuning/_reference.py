"""Compares an output with its expected value, or with an earlier one, on the device."""

from __future__ import annotations

import importlib
import math
import numbers
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .. import CudaBuffer, CudaDevice, CudaGrid, CudaProgram, GpuException, IllegalArgumentException
from .._checks import refusal
from .._common.arrays import is_array

DType = np.dtype[Any]
_PROGRAM = CudaProgram(Path(__file__).with_name("compare.ptx"), check_bounds=False)
_CHECKSUM = _PROGRAM.get_kernel("checksum", "const void*, long long, uint64_t*, int")
_COMPARE = _PROGRAM.get_kernel(
    "compare", "const void*, const void*, long long, int, int, double, double, uint64_t*"
)
#: Its `kind` and `parts` for each dtype. Integers are compared as bytes.
_FORMS = {
    "float16": (1, 1),
    "bfloat16": (2, 1),
    "float32": (3, 1),
    "float64": (4, 1),
    "complex64": (3, 2),
    "complex128": (4, 2),
}
_NONE, _THREADS, _MOST_BLOCKS = (1 << 64) - 1, 256, 4096


def _kind(dtype: DType) -> str:
    """As `dtype.kind`, by which most floats of ml_dtypes would be raw bytes."""
    return "f" if "float" in dtype.name else dtype.kind


def is_number(dtype: DType | None) -> bool:
    return dtype is not None and _kind(dtype) in "biufc"


class Reference:
    """The right values for an output, which messages call `name`. It keeps `expected`."""

    def __init__(
        self,
        name: str,
        expected: CudaBuffer,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self._name, self._atol = name, atol
        self._dtype: DType = np.dtype(expected.dtype)
        self._expected, self._is_exact = self._operand(expected), _kind(self._dtype) in "biu"
        if rtol is None and not self._is_exact:
            library = "numpy" if self._dtype.isbuiltin == 1 else "ml_dtypes"
            rtol = float(importlib.import_module(library).finfo(self._dtype).eps) ** (2 / 3)
        self._rtol = rtol or 0.0

    def _operand(self, buffer: CudaBuffer) -> CudaBuffer:
        """The kernel does not know the smallest floats."""
        if _kind(self._dtype) == "f" and self._dtype.itemsize == 1:
            return CudaBuffer.from_array(buffer.device, buffer.to_array().astype(np.float32))
        return buffer

    @cached_property
    def _default_atol(self) -> float:
        sizes = np.abs(self._expected.to_array())
        sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
        return self._rtol * float(np.median(sizes.astype(np.float64))) if sizes.size else 0.0

    def mismatch(self, output: CudaBuffer) -> str | None:
        """Return what is wrong with the output, if anything."""
        if (output.dtype, output.shape) != (self._dtype, self._expected.shape):
            return f"{self._name} is {output}, not {self._dtype} of shape {self._expected.shape}"
        pair = self._operand(output), self._expected
        first = self._first_wrong(pair, self._atol or 0.0)
        if first is not None and self._atol is None and not self._is_exact:
            first = self._first_wrong(pair, self._default_atol)  # Only now, as it needs a sort.
        if first is None:
            return None
        found, wanted = (each.view(each.dtype)[first : first + 1].to_array()[0] for each in pair)
        place = "".join(f"[{i}]" for i in np.unravel_index(first, output.shape or ()))
        return f"{self._name}{place} is {found!s}, not {wanted!s}"

    def _first_wrong(self, pair: tuple[CudaBuffer, CudaBuffer], atol: float) -> int | None:
        (found, wanted), dtype = pair, np.dtype(pair[0].dtype)
        kind, parts = _FORMS.get(dtype.name, (0, 1))
        width, limits = (1, (self._rtol, atol)) if kind else (dtype.itemsize, (0, 0))
        count, first = found.size * width, CudaBuffer.from_array(found.device, np.uint64(_NONE))
        grid = CudaGrid(min(count // _THREADS + 1, _MOST_BLOCKS), _THREADS)
        _COMPARE.launch(grid, found, wanted, count, kind, parts, *limits, first)
        return None if (at := int(first.item())) == _NONE else at // width


def checksums(device: CudaDevice, buffers: list[CudaBuffer]) -> list[int]:
    """Return a hash of each contiguous buffer, which tells whether it changes."""
    if device.is_simulated or not buffers:  # The host is quicker there than a kernel.
        return [zlib.crc32(each.view(np.uint8).to_array().data) for each in buffers]
    sums = CudaBuffer.zeros(device, len(buffers), np.uint64)
    for at, each in enumerate(buffers):
        grid = CudaGrid(min(each.nbytes // (64 * _THREADS) + 1, _MOST_BLOCKS), _THREADS)
        _CHECKSUM.launch(grid, each, each.nbytes, sums, at)
    return [*map(int, sums.to_array())]


def amount(given: object, what: str) -> float:
    """Check a tolerance or a time."""
    if not isinstance(given, numbers.Real) or not 0 <= float(given) <= math.inf:
        raise refusal(what, "a number that is not negative", given)
    return float(given)


def tolerances(rtol: object, atol: object) -> tuple[float | None, float | None]:
    return (
        None if rtol is None else amount(rtol, "rtol"),
        None if atol is None else amount(atol, "atol"),
    )


def converted(expected: Any, output: CudaBuffer, what: str) -> CudaBuffer:
    """Return a copy of an array of expected values, with the dtype and shape of `output`."""
    if output.dtype is None or not is_number(output.dtype):
        raise IllegalArgumentException(
            f"{what} is for {output}, which holds no plain numbers; give the buffer a dtype with "
            "view(), or make it a function that checks a host copy"
        )
    try:
        if is_array(expected) and not isinstance(expected, np.ndarray):
            given = CudaBuffer.from_array(output.device, expected).to_array()
        else:
            given = np.asarray(expected)
    except (TypeError, ValueError, GpuException):
        given = np.array(None)
    if _kind(given.dtype) not in ("biufc" if output.dtype.kind == "c" else "biuf"):
        raise refusal(what, f"an array of values for {output.dtype}", expected)
    if given.squeeze().shape != tuple(n for n in output.shape or () if n != 1):
        raise IllegalArgumentException(
            f"{what} has the shape {given.shape} and its argument {output.shape}; reshape it"
        )
    with np.errstate(all="ignore"):
        wanted = given.astype(output.dtype).reshape(output.shape or ())
    if output.dtype.kind in "biu" and not np.array_equal(wanted.ravel(), given.ravel()):
        raise IllegalArgumentException(f"{what} has values that {output.dtype} cannot hold")
    return CudaBuffer.from_array(output.device, wanted)
