"""Compares an output with its expected value, on the device."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import CudaBuffer, IllegalArgumentException, algorithms
from .._checks import refusal

# In this order of terms, nothing finite is close to an infinity.
_FAR = "!(a == b || (a != a && b != b) || abs(a - b) - rtol * abs(b) <= atol)"


class Reference:
    """`expected` is an array, or a function that says whether a host copy is right."""

    def __init__(
        self,
        policy: algorithms.ExecutionPolicy,
        output: CudaBuffer,
        index: int,
        expected: Any,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self._policy, self._output, self._name = policy, output, f"arguments[{index}]"
        self._judge: Callable[[Any], object] | None = expected if callable(expected) else None
        if self._judge:
            return
        wanted = _converted(expected, output, f"expected[{index}]")
        self._expected, self._dtype = CudaBuffer.from_array(output.device, wanted), wanted.dtype
        self._differs, self._values = "a != b", {}
        if wanted.dtype.kind in "fc":
            rtol = float(np.finfo(wanted.dtype).eps) ** (2 / 3) if rtol is None else rtol
            if atol is None:
                sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
                atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
            self._differs, self._values = _FAR, {"rtol": float(rtol), "atol": float(atol)}

    def mismatch(self) -> str | None:
        """Return what is wrong with the output, if anything."""
        if self._judge:
            right = np.all(self._judge(self._output.to_array()))  # type: ignore[call-overload]
            return None if right else f"{self._name} fails its check"
        pair = self._output, self._expected
        wrong = algorithms.transform(
            self._policy, *pair, self._differs, dtype=np.bool_, values=self._values
        )
        first = algorithms.find_if(self._policy, wrong, "x").item()
        if first == wrong.get_length():
            return None
        found, wanted = (each.view(self._dtype)[first : first + 1].to_array()[0] for each in pair)
        place = "".join(f"[{i}]" for i in np.unravel_index(first, self._output.shape or ()))
        return f"{self._name}{place} is {found!s}, not {wanted!s}"


def amount(given: object, what: str) -> float:
    """Check a tolerance or a time."""
    if not isinstance(given, numbers.Real) or not 0 <= float(given) <= math.inf:
        raise refusal(what, "a number that is not negative", given)
    return float(given)


def _converted(expected: Any, output: CudaBuffer, what: str) -> np.ndarray[Any, Any]:
    if output.dtype is None or output.dtype.kind not in "biufc":
        raise IllegalArgumentException(
            f"{what} is for {output}, which holds no plain numbers; give the buffer a dtype with "
            "view(), or make it a function that checks a host copy"
        )
    try:
        given = expected.to_array() if isinstance(expected, CudaBuffer) else np.asarray(expected)
    except (TypeError, ValueError, RuntimeError):
        given = np.array(None)
    if given.dtype.kind not in ("biufc" if output.dtype.kind == "c" else "biuf"):
        raise refusal(what, f"a host array or a buffer of values for {output.dtype}", expected)
    if given.squeeze().shape != tuple(n for n in output.shape or () if n != 1):
        raise IllegalArgumentException(
            f"{what} has the shape {given.shape} and its argument {output.shape}; reshape it"
        )
    with np.errstate(all="ignore"):
        wanted = given.astype(output.dtype).reshape(output.shape or ())
    if output.dtype.kind in "biu" and not np.array_equal(wanted.ravel(), given.ravel()):
        raise IllegalArgumentException(f"{what} has values that {output.dtype} cannot hold")
    return wanted
