"""Takes other libraries' arrays for a device, in the order of their producers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backend import loader
from ..._backend.protocol import DEFAULT_STREAM
from ..._launch.arguments import Argument
from ..._native import Region
from ..._runtime import callbacks
from ..._runtime.context import Context
from ..._runtime.streams import Stream
from ..._runtime.work import Work
from ...errors import IllegalArgumentException
from ..allocation import Borrowed
from . import dlpack, host_arrays, libraries
from .arrays import INTERFACE, Array, Lending, name_of, read

_ON_HOST = (dlpack.CPU, dlpack.CUDA_HOST)
_OURS = (int, float, Argument, np.ndarray, np.generic, type(None))


def is_array(given: object) -> bool:
    """Return whether `given` offers either protocol, wherever its memory is."""
    kind = type(given)
    return not isinstance(given, _OURS) and (
        hasattr(kind, "__dlpack__")
        or hasattr(kind, INTERFACE)
        or INTERFACE in getattr(given, "__dict__", ())
    )


def is_on_host(given: Any) -> bool:
    """Return whether an array of either protocol is in host memory."""
    with Lending(given):
        return hasattr(given, "__dlpack__") and given.__dlpack_device__()[0] in _ON_HOST


def is_device_array(given: Any) -> bool:
    return is_array(given) and not is_on_host(given)


def require_array(given: object) -> None:
    if isinstance(given, np.ndarray):
        raise _misplaced(given, "host memory")
    if not is_array(given):
        raise IllegalArgumentException(
            f"a {name_of(given)} is no device array; give one with __dlpack__ or {INTERFACE}"
        )


def ordinal_of(given: Any) -> int:
    """Return which GPU has the array."""
    callbacks.forbid()
    require_array(given)
    with Lending(given):
        if hasattr(given, "__dlpack__"):
            return _ordinal_in(given, *given.__dlpack_device__())
        return _ordinal_at(given, getattr(given, INTERFACE)) or 0


def _ordinal_in(given: object, kind: int, ordinal: int) -> int:
    if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise _misplaced(given, "host memory" if kind in _ON_HOST else "no CUDA device")
    return int(ordinal)


def _ordinal_at(given: object, interface: dict[str, Any]) -> int | None:
    """Return None for an empty array, whose address says nothing."""
    if 0 in interface["shape"]:
        return None
    ordinal = loader.device_of(interface["data"][0])
    if ordinal is None:
        raise _misplaced(given, "host memory")
    return ordinal


def _misplaced(given: object, where: str) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"the {name_of(given)} lies in {where}; copy it with CudaBuffer.from_array(device, array)"
    )


def _require_home(given: object, home: int | None, context: Context) -> None:
    if home not in (None, context.ordinal):
        raise IllegalArgumentException(
            f"the {name_of(given)} is on CudaDevice({home}), not on {context}; copy it over with "
            "CudaBuffer.from_array(device, array)"
        )


def look(given: Any, context: Context, *, takes_pinned: bool = False) -> Array | None:
    """Return the array if its library has a current stream, and else None. Nothing is ordered."""
    with Lending(given):
        library = libraries.of_type(type(given))
        if context.backend.host_memory and is_on_host(given):
            loan = library.lend(given) if library else dlpack.ask(given, None)
            return host_arrays.mapped(read(given, loan), context)
        if not library:
            return None
        if isinstance(loan := library.lend(given), dict):
            kind, ordinal = dlpack.CUDA, loan["ordinal"]
        else:
            kind, ordinal = loan.tensor.device_type, loan.tensor.device_id
        array = takes_pinned and kind in _ON_HOST and host_arrays.pinned(read(given, loan), context)
        if not array:
            _require_home(given, _ordinal_in(given, kind, ordinal), context)
            array = read(given, loan)
    array.library, context.libraries[library] = library, None
    return array


def borrow(given: Any, on: Stream) -> Array:
    """For what `look` cannot take: return the array, with `on` ordered after its producer."""
    context = on.context
    with Lending(given):
        interface = None if hasattr(given, "__dlpack__") else getattr(given, INTERFACE)
        home = ordinal_of(given) if interface is None else _ordinal_at(given, interface)
        _require_home(given, home, context)
        if on.capture:
            raise libraries.cannot_wait()
        if on.handle == DEFAULT_STREAM:
            context.refuse_default_stream(f"taking a {name_of(given)} on the default stream")
        array: Array = on.submit(Work(_take, (given, interface, context)))
        return array


def _take(given: Any, interface: dict[str, Any] | None, context: Context, stream: int) -> Array:
    if interface is None:
        dlpack.refuse_negated(given)
        return read(given, dlpack.ask(given, int(stream)))
    array = read(given, interface)
    if array.stream not in (None, stream):
        context.backend.follow(array.stream or 0, stream)
    return array


def wrap(given: Any, context: Context, on: Stream | None, *, hold: bool, strided: bool) -> Region:
    """Return a region that keeps the array alive, and that is ready in the order of `on`.

    Without `hold`, work on the library's current stream does not keep it alive any longer.
    """
    require_array(given)
    context.collect(only_if_cluttered=True)
    array = look(given, context)
    library = array and array.library
    on = on or (library.current_stream(context) if library else context.default_stream)
    array = array or borrow(given, on)
    if array.element not in dlpack.TYPES and array.dtype is None:  # Strides need a dtype.
        array.require_contiguous()
    elif not strided:
        array.require_contiguous(", or take it as it lies with CudaBuffer.wrap(..., strided=True)")
    memory = Borrowed(on, None)
    if library and library.precede(on):
        on.submit(Work(int, ()))  # Marks it as busy, so that other streams will follow it.
        memory.trusted = on.handle if library.orders_reuse and not hold else 0
    memory.kept, memory.handle, memory.library = array, array.address, library
    memory.producer = array.stream
    region = array.typed(array.region(memory))
    region.strides = array.byte_strides()
    return region


def hand_back(producer: int | None, on: Stream) -> None:
    """Make an array's own stream wait for ours, as the array interface asks."""
    if producer is not None and producer != on.handle and not on.backend.is_capturing(on.handle):
        on.backend.follow(on.handle, producer)
