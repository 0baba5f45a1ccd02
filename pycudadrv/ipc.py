"""`CudaIpcHandle`: a buffer or an event, as another process can open it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _checks
from .errors import CudaException, FatalCudaException, IllegalArgumentException
from .errors._base import reworded


@dataclass(frozen=True, repr=False)
class CudaIpcHandle:
    """A buffer or an event, as another process on this machine can open it.

    It comes from `get_ipc_handle` of a `CudaBuffer` or a `CudaEvent`. Pickle it to send it, and
    give it to that class's `from_ipc_handle`. It does not keep the object open.
    """

    _kind: str
    _data: bytes
    _view: Any = None  # A buffer's offset, length, dtype, shape and strides.
    _process: int = field(default_factory=os.getpid)

    def __repr__(self) -> str:
        return f"<CudaIpcHandle of process {self._process}'s {self._kind}>"


def open_handle(handle: CudaIpcHandle, kind: str, load: Callable[[bytes], int]) -> int:
    given = _checks.instance(handle, CudaIpcHandle, "handle")._kind
    if given != kind:
        raise IllegalArgumentException(
            f"this handle is for Cuda{given.title()}.from_ipc_handle; call that"
        )
    try:
        return load(handle._data)
    except FatalCudaException:
        raise
    except CudaException as error:
        if handle._process == os.getpid():  # Only now: in two containers, both may be 1.
            raise IllegalArgumentException(
                f"the handle comes from this very process; use the {kind} itself"
            ) from None
        raise reworded(
            error,
            f"cannot open {handle} ({error.name}); that process must keep the {kind} open, on "
            "this machine and on a GPU that this device can reach",
        ) from None
