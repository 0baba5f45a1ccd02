"""Arguments that may be a buffer or another library's array."""

from __future__ import annotations

from typing import Any

from .. import CudaBuffer, CudaStream, IllegalArgumentException, IllegalStateException


def is_array(given: object) -> bool:
    """Return whether `given` offers either protocol, as buffers and NumPy's arrays do too."""
    return hasattr(type(given), "__dlpack__") or hasattr(given, "__cuda_array_interface__")


def opened(given: Any, what: str, stream: CudaStream | None) -> tuple[CudaBuffer, int]:
    """Return `given` as a buffer, and its address. A refusal begins with `what`."""
    try:
        buffer = given if isinstance(given, CudaBuffer) else CudaBuffer.wrap(given, stream)
        return buffer, buffer.address
    except (IllegalArgumentException, IllegalStateException) as error:
        raise type(error)(f"{what}: {error}") from error.__cause__
