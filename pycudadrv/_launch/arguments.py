"""The one protocol for launch arguments that are not plain values."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._runtime.context import Context
from .._runtime.resources import Resource
from .signature import KernelParameter


class Packed(NamedTuple):
    data: bytes
    uses: Resource | None
    #: What a graph must keep alive for `uses` to stay open.
    owner: object
    #: What a write through it needs: that it is allowed, and the calls that report it.
    read_only: bool = False
    on_write: tuple[Callable[[], object], ...] = ()


class Argument:
    """A buffer, a texture, a surface or another library's array."""

    __slots__ = ()

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        """Raises `refusals.Refusal` if this does not suit the parameter or the device."""
        raise NotImplementedError

    def _describe(self) -> str:
        """Return how a refusal names this."""
        return f"a {type(self).__name__}"
