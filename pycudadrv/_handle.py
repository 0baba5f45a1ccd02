"""What streams and events have in common."""

from __future__ import annotations

from typing import NoReturn, Self

from ._resources import Resource, Unique
from .device import CudaDevice
from .errors import CudaError, IllegalArgumentException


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
        return self._device

    def query(self) -> int:
        raise NotImplementedError

    def synchronize(self, timeout: float | None = None) -> None:
        raise NotImplementedError

    def is_done(self) -> bool:
        """Return whether the work has finished, without waiting; raises if it failed."""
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
