"""What several public classes have in common."""

from __future__ import annotations

from typing import Any, NoReturn, Self

from . import _checks
from ._launch import pack
from ._launch.arguments import Argument, Packed
from ._launch.signature import KernelParameter
from ._runtime import callbacks
from ._runtime.context import Context
from ._runtime.resources import Resource
from ._runtime.streams import Stream
from .device import CudaDevice
from .errors import CudaError, GpuNotSupportedException, IllegalArgumentException


class Unique:
    """Refuses copying and pickling, which would leave two owners of one handle."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise IllegalArgumentException(
            f"a {type(self).__name__} cannot be copied or pickled; create another"
        )


class Status(int):
    """A status code, where 0 means done. It has no truth value, as PyTorch's is the opposite."""

    def __bool__(self) -> NoReturn:
        raise IllegalArgumentException(
            "query() returns a status code, where 0 means done; use is_done(), or compare with "
            "CudaError.Success"
        )


class Waitable(Unique):
    _device: CudaDevice
    _resource: Resource

    @property
    def device(self) -> CudaDevice:
        """The `CudaDevice` that it was created for."""
        return self._device

    def query(self) -> int:
        raise NotImplementedError

    def synchronize(self, timeout: float | None = None) -> None:
        raise NotImplementedError

    def is_done(self) -> bool:
        """Return whether the work has finished, without waiting.

        Raises:
            FatalCudaException: A kernel faulted.
            IllegalStateException: The work is being captured, or was recorded, into a graph.
        """
        status = self.query()
        if status not in (CudaError.Success, CudaError.NotReady):
            self.synchronize()  # Raises the error in full.
        return status == CudaError.Success

    def close(self) -> None:
        """Release the handle without waiting; queued work still runs. Closing twice is harmless."""
        self._resource.close()

    def __enter__(self) -> Self:
        self._resource.check()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._device}{', closed' * self._resource.closed}>"


class StreamBase(Waitable):
    """`CudaStream`, for the modules that it imports itself."""

    _resource: Stream


def stream_of(stream: object, context: Context) -> Stream:
    """Check a `stream=` argument, and return its record."""
    if not isinstance(stream, StreamBase):
        callbacks.forbid()
        return context.adopted.as_named(stream)
    if callbacks.RUNNING:
        callbacks.forbid()
    record = stream._resource
    if record.context is not context:
        context.require(record.context, "the stream")
    return record


def driver_handle(resource: Resource) -> int:
    """Return a handle for the user's own calls to the driver."""
    if resource.context.ordinal is None:
        raise GpuNotSupportedException("the simulator has no driver, and so no handles; use a GPU")
    with resource.acquire() as handle:
        return int(handle)


class Texelled(Unique, Argument):
    """An object that is a launch argument, or else a module's reference, to be bound to one."""

    _device: CudaDevice
    _resource: Resource
    _type_name: str
    #: For a reference: the module that it keeps alive, and its handle.
    _reference: tuple[object, int] | None = None

    @classmethod
    def _of_module(cls, device: CudaDevice, module: Resource, owner: object, handle: int) -> Self:
        reference = cls.__new__(cls)
        reference._device, reference._resource = device, module
        reference._reference = owner, handle
        return reference

    @property
    def device(self) -> CudaDevice:
        """The `CudaDevice` that it lies on."""
        return self._device

    def _argument(self) -> Resource:
        if self._reference:
            raise IllegalArgumentException(
                f"a module's {self._type_name} reference holds no data, and is no launch "
                f"argument; bind() a {type(self).__name__} to it"
            )
        self._resource.check()
        return self._resource

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        resource = self._argument()
        return Packed(pack.handle(parameter, self._type_name, resource, context), resource, self)

    def _attach(self, reference: int) -> None:
        raise NotImplementedError

    def bind(self, source: Self) -> None:
        """Make this reference, from a module, stand for `source` in later launches.

        It waits for the work that is queued on the device.

        Args:
            source: An object of this class that holds data, on the same device. The module keeps it
                alive.

        Raises:
            IllegalArgumentException: This is not a module's reference, or `source` is one.
        """
        if not self._reference:
            raise IllegalArgumentException(
                f"bind() is for what CudaModule.get_{self._type_name} returns; pass this "
                f"{self._type_name} as a launch argument"
            )
        handle = self._reference[1]
        theirs = _checks.instance(source, type(self), "source")._argument()
        theirs.context.require(self._resource.context, "the reference")
        with self._resource.acquire(), theirs.acquire():
            theirs.context.wait()
            source._attach(handle)
            self._resource.kept[handle] = theirs.acquire(), source

    def close(self) -> None:
        """Wait for queued work, and release it. A module's reference ignores this."""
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
