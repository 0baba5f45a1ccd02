"""What textures and surfaces have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import _checks, _host
from ._backend.protocol import Texels
from ._launch.types import Opaque
from ._resources import Pin, Resource, Unique
from .device import CudaDevice
from .errors import IllegalArgumentException

if TYPE_CHECKING:
    from .module import CudaModule

# CUarray_format.
_FORMATS = {"u1": 1, "u2": 2, "u4": 3, "i1": 8, "i2": 9, "i4": 10, "f2": 16, "f4": 32}


def describe(dtype: _host.DType | None, channels: int) -> Texels:
    """Return the format, as yet without extents."""
    if dtype is None or dtype.str[1:] not in _FORMATS:
        names = ", ".join(np.dtype(code).name for code in _FORMATS)
        what = "untyped" if dtype is None else dtype
        raise IllegalArgumentException(f"texels cannot be {what}; use one of {names}")
    channels = _checks.one_of(channels, (1, 2, 4), "channels", "1, 2 or 4")
    return Texels(_FORMATS[dtype.str[1:]], channels, ())


class Texelled(Unique, Opaque):
    """An object that is a launch argument, or else a module's reference, to be bound to one."""

    _device: CudaDevice
    _resource: Resource
    #: For a reference: its module and its handle.
    _reference: tuple[CudaModule, int] | None = None

    @classmethod
    def _of_module(cls, module: CudaModule, handle: int) -> Self:
        reference = cls.__new__(cls)
        reference._device, reference._resource = module.device, module._resource
        reference._reference = module, handle
        return reference

    @property
    def device(self) -> CudaDevice:
        return self._device

    def _argument(self) -> Resource:
        if self._reference:
            raise IllegalArgumentException(
                f"a module's {self._type_name} reference holds no data, and is no launch "
                f"argument; bind() a {type(self).__name__} to it"
            )
        self._resource.check()
        return self._resource

    def _attach(self, reference: int) -> None:
        raise NotImplementedError

    def bind(self, source: Self) -> None:
        """Make this reference, from a module, stand for `source` in later launches."""
        if not self._reference:
            raise IllegalArgumentException(
                f"bind() is for what CudaModule.get_{self._type_name} returns; pass this "
                f"{self._type_name} as a launch argument"
            )
        module, handle = self._reference
        theirs = _checks.instance(source, type(self), "source")._argument()
        theirs.context.require(self._resource.context, "the reference")
        with self._resource:
            pin = Pin(theirs, source)
            theirs.context.wait()
            source._attach(handle)
            module._bound[handle] = pin

    def close(self) -> None:
        """Release it once queued work has finished. A reference goes with its module."""
        if not self._reference:
            self._resource.close()

    def __enter__(self) -> Self:
        self._resource.check()
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        kind = type(self).__name__ + " reference" * bool(self._reference)
        return f"<{kind} on {self._device}{', closed' * self._resource.closed}>"
