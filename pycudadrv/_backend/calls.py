"""Calls into the driver: inside a GPU's primary context, with statuses as exceptions."""

from __future__ import annotations

import os
from collections import deque
from functools import cached_property
from typing import Any

from ..errors import (
    CudaException,
    FatalCudaException,
    GpuNotSupportedException,
    InvalidDeviceCudaException,
    InvalidValueCudaException,
)
from ..errors._base import failure
from . import loader
from .protocol import DEFAULT_STREAM

try:
    from . import _native  # type: ignore[attr-defined]
except ImportError:
    _native = None
if os.environ.get("PYCUDADRV_COMPILED") == "0":
    _native = None


class Calls:
    """A GPU's primary context, which is retained for the life of the process."""

    def __init__(self, ordinal: int) -> None:
        self.alive = True
        self.recent_launches: deque[str] = deque(maxlen=16)
        self._cu = cu = loader.bindings()
        self._ordinal = ordinal
        self._forked = False
        #: Whether a wait must end in the driver's own, which takes as long again. Only that
        #: writes printf's output, and lets the pool give memory back.
        self._flushes = False
        count = self._check("counting devices", cu.cuDeviceGetCount())
        if not 0 <= ordinal < count:
            raise InvalidDeviceCudaException(
                f"there is no device {ordinal}: the driver sees {count}; use an ordinal below "
                "Cuda.get_device_count(), or check CUDA_VISIBLE_DEVICES"
            )
        self._device = self._check("finding the device", cu.cuDeviceGet(ordinal))
        self._primary: int | None = None
        self._version: int = self._check("reading the version", cu.cuDriverGetVersion())
        os.register_at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        self.alive, self._forked = False, True

    def _context(self) -> int:
        # On demand: a context takes hundreds of megabytes, and listing devices needs none.
        if self._primary is None:
            retained = self._cu.cuDevicePrimaryCtxRetain(self._device)
            self._primary = int(self._check("creating the context", retained))
        return self._primary

    def _enter(self) -> bool:
        """Make our context current, and return whether it must be popped afterwards."""
        if self._forked:
            raise loader.forked()
        cu, ours = self._cu, self._context()
        current = int(self._check("finding the current context", cu.cuCtxGetCurrent()))
        if current == ours:
            return False
        # A thread without a context already means device 0 to the CUDA runtime, so that one
        # can stay current. Any other would change the device under PyTorch or CuPy.
        if not current and self._ordinal == 0:
            self._check("entering the context", cu.cuCtxSetCurrent(ours))
            return False
        self._check("entering the context", cu.cuCtxPushCurrent(ours))
        return True

    def _unchecked(self, function: Any, *args: object) -> Any:
        pushed = self._enter()
        try:
            return function(*args)
        finally:
            if pushed:
                self._cu.cuCtxPopCurrent()

    def _call(self, action: str, function: Any, *args: object) -> Any:
        return self._check(action, self._unchecked(function, *args))

    def _transfer(self, action: str, stream: int | None, function: Any, *args: object) -> None:
        """Queue a copy or a fill or, without a stream, finish it on the default one."""
        self._call(action, function, *args, stream or DEFAULT_STREAM)
        # Even the driver's "synchronous" copies and fills may return before the bytes land.
        if stream is None:
            self._call(action, self._cu.cuStreamSynchronize, DEFAULT_STREAM)

    def _check(self, action: str, result: tuple[Any, ...]) -> Any:
        """Return what follows the status in a result of the bindings, or raise the status."""
        if result[0]:
            raise self._failure(int(result[0]), action)
        return result[1] if len(result) == 2 else result[1:]

    def _failure(self, code: int, action: str) -> CudaException:
        note = ""
        if isinstance(CudaException(code), FatalCudaException):
            self.alive = False
            recent = ", ".join(self.recent_launches) or "none by pycudadrv"
            note = (
                ". The device is unusable until the process restarts. "
                f"Last kernels launched since a good synchronize, oldest first: {recent}"
            )
        return failure(code, f"device {self._ordinal}: {action}", note)

    def _member(self, enumeration: Any, value: int) -> Any:
        try:
            return enumeration(value)
        except ValueError:
            raise InvalidValueCudaException(
                f"the installed cuda-python has no {enumeration.__name__} {value}; upgrade it"
            ) from None

    def _describe(self, action: str, function: Any, *args: object) -> Any:
        """Ask about the device itself, which needs no context."""
        if self._forked:
            raise loader.forked()
        return self._check(action, function(*args, self._device))

    def _address(self, name: str) -> int:
        """Return where one of the driver's functions is, or 0 if it has no such function."""
        # The version picks the signature, and cuCtxRecordEvent is newer than the oldest driver.
        version = min(self._version, loader.WHOLE_CONTEXT_EVENTS)
        result = self._unchecked(self._cu.cuGetProcAddress, name.encode(), version, 0)
        return 0 if result[0] else int(result[1] or 0)

    def _required_address(self, name: str) -> int:
        if not (address := self._address(name)):
            raise GpuNotSupportedException(f"the driver has no {name}; upgrade or reinstall it")
        return address

    @cached_property
    def _native(self) -> Any:
        """The compiled twins of the hot calls, or None."""
        addresses = {name: self._address(name) for name in _native.NEEDED} if _native else {}
        if not addresses or not all(addresses.values()):
            return None
        addresses["cuCtxRecordEvent"] = self._address("cuCtxRecordEvent")
        return _native.Native(self._context(), addresses, self._native_failure)

    def _native_failure(self, code: int, action: str) -> Exception:
        return loader.forked() if self._forked else self._failure(code, action)


def c_string(data: bytes | bytearray) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
