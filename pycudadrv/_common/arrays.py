"""Arguments that may be a buffer or another library's array."""

from __future__ import annotations

from typing import Any

from .. import CudaBuffer, CudaDevice, CudaGrid, IllegalArgumentException, IllegalStateException


def is_array(given: object) -> bool:
    """Return whether `given` offers either protocol, as buffers and NumPy's arrays do too."""
    return hasattr(type(given), "__dlpack__") or hasattr(given, "__cuda_array_interface__")


def check_stream(stream: Any) -> None:
    if stream is not None:
        CudaGrid(1, 1, 0, stream)  # The binding knows what a stream is.


def opened(given: Any, what: str, stream: Any, device: CudaDevice | None) -> tuple[CudaBuffer, int]:
    """Return `given` as a contiguous buffer, and its address. A refusal begins with `what`."""
    try:
        if not isinstance(given, CudaBuffer):
            given = CudaBuffer.wrap(given, stream, device=device, strided=True)
        if not given.is_contiguous:
            raise IllegalArgumentException(
                f"the array is not C-contiguous (shape {given.shape}, strides {given.strides} in "
                "bytes); copy it with CudaBuffer.from_array, or with its library's contiguous() "
                "or ascontiguousarray()"
            )
        return given, given.address
    except (IllegalArgumentException, IllegalStateException) as error:
        raise type(error)(f"{what}: {error}") from error.__cause__
