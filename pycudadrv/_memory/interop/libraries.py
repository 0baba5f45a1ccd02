"""The array libraries whose current stream can be asked for, and how work is ordered with it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..._backend.protocol import DEFAULT_STREAM, FOREVER
from ..._native import Producer
from ..._runtime.adopted import PER_THREAD_STREAM
from ..._runtime.context import Context
from ..._runtime.streams import Stream
from ..._runtime.work import Work
from ...errors import IllegalStateException
from . import dlpack, torch_fields

#: By the type of their arrays. The compiled launcher reads this too.
BY_TYPE: dict[type, Library] = {}
_by_name: dict[object, Library] = {}


class Library(Producer):
    """Any library with DLPack's C table."""

    #: Whether its allocator orders an array's reuse after the work on its current stream.
    orders_reuse = True

    def __init__(self, table: dlpack.Table | None) -> None:
        self._table = table
        self.view, self.work_stream = (table.view, table.work_stream) if table else (0, 0)
        self.export = table.export_address if table else 0
        self.report_write, self.version = None, (0, 0, 0)
        self.find_stream, self.has_lazy_signs, self.signs = None, False, (0, 0, 0)

    def lend(self, given: Any) -> dlpack.Loan | dict[str, Any]:
        """Describe the array by DLPack, or as the array interface would. Nothing is ordered."""
        assert self._table
        return self._table.lend(given)

    def ask_stream(self, ordinal: int) -> int:
        assert self._table
        return self._table.current_stream(ordinal)

    def _stream_object(self, ordinal: int) -> object:
        """Return the library's object for its current stream, which tells how long that lasts."""
        return None

    def current_handle(self, context: Context) -> int:
        assert context.ordinal is not None
        handle = self.ask_stream(context.ordinal)
        # The driver orders a thread's own default stream with the common one.
        return handle if handle > PER_THREAD_STREAM else DEFAULT_STREAM

    def current_stream(self, context: Context) -> Stream:
        handle, ordinal = self.current_handle(context), context.ordinal or 0
        return context.adopted.as_current(handle, lambda: self._stream_object(ordinal))

    def is_capturing(self, context: Context) -> bool:
        handle = self.current_handle(context)
        return handle != DEFAULT_STREAM and context.backend.is_capturing(handle)

    def precede(self, on: Stream) -> bool:
        """Order `on` after the library's work so far; returns whether it is its current stream."""
        theirs = self.current_handle(on.context)
        if theirs == on.handle:
            return True
        if on.capture:
            raise cannot_wait()
        if on.handle == DEFAULT_STREAM and self.is_capturing(on.context):
            raise IllegalStateException(
                "the array's library is capturing a graph, which the default stream cannot be part "
                "of; give the work that library's current stream, or no stream"
            )
        on.submit(Work(_follow, (on.context, theirs)))
        return False

    def succeed(self, on: Stream) -> None:
        """Order the library's later work after `on`."""
        theirs, capturing = self.current_handle(on.context), on.backend.is_capturing
        if theirs != on.handle and capturing(on.handle) == self.is_capturing(on.context):
            _follow(on.context, on.handle, theirs)


def _follow(context: Context, earlier: int, later: int) -> None:
    backend = context.backend
    if DEFAULT_STREAM in (earlier, later) and backend.is_capturing(DEFAULT_STREAM):
        backend.wait_beside_captures()  # Any use of the default stream would ruin a capture.
    elif backend.is_capturing(later) and not backend.is_capturing(earlier):
        backend.synchronize(earlier, FOREVER)  # A graph cannot wait for work outside itself.
    else:
        backend.follow(earlier, later)


def cannot_wait() -> IllegalStateException:
    return IllegalStateException(
        "a graph cannot wait for the stream of another library's array; take "
        "CudaBuffer.wrap(array) before the `with` block"
    )


class _PyTorch(Library):
    def __init__(self, table: dlpack.Table | None) -> None:
        super().__init__(table)  # It has one from version 2.10.
        self._torch, self.has_lazy_signs = sys.modules["torch"], True
        self.export, self.report_write = 0, self._report_write  # No tensor is read-only.
        if table:
            self.signs = torch_fields.signs(self._torch)
            self.version = torch_fields.version(self._torch)

    def _report_write(self, tensor: Any) -> None:
        if not tensor.is_inference():  # It has no count, and autograd never saves it.
            self._torch.autograd.graph.increment_version(tensor)

    def lend(self, given: Any) -> dlpack.Loan:
        if given.is_conj():
            raise BufferError("its values are conjugated lazily; call resolve_conj()")
        dlpack.refuse_negated(given)
        if self._table:
            loan = self._table.lend(given)
        else:
            with self._torch.cuda.device_of(given):  # It lends only from its current device.
                loan = dlpack.ask(given.detach(), dlpack.NO_ORDERING if given.is_cuda else None)
        # Fake tensors, wrappers and freed storage lend their offset from a null pointer.
        if loan.tensor.data == given.storage_offset() * given.element_size() and given.numel():
            raise BufferError("it has no memory of its own; pass a plain tensor")
        return loan

    def ask_stream(self, ordinal: int) -> int:
        # What Triton and PyTorch's own compiler call. The public way takes 5 µs.
        return int(self._torch._C._cuda_getCurrentRawStream(ordinal))

    def _stream_object(self, ordinal: int) -> object:
        return self._torch.cuda.current_stream(ordinal)


class _CuPy(Library):
    def __init__(self, table: dlpack.Table | None) -> None:
        super().__init__(None)
        self.find_stream = sys.modules["cupy"].cuda.get_current_stream

    def lend(self, given: Any) -> dict[str, Any]:
        # Its attributes are quicker than either protocol, and keep every dtype.
        layout = {"shape": given.shape, "strides": given.strides, "typestr": given.dtype}
        return layout | {"data": (given.data.ptr, False), "ordinal": given.data.device_id}

    def ask_stream(self, ordinal: int) -> int:
        return int(self.find_stream(ordinal).ptr)

    def _stream_object(self, ordinal: int) -> object:
        return self.find_stream(ordinal)


class _OnHost(Library):
    """Stands for whichever library has lent the simulator a CPU array."""

    orders_reuse = False

    def current_handle(self, context: Context) -> int:
        return DEFAULT_STREAM

    def succeed(self, on: Stream) -> None:
        on.catch_up()  # Its next operation reads the memory at once.


ON_HOST = _OnHost(None)
_KNOWN = {"torch": _PyTorch, "cupy": _CuPy}


def of_type(kind: type) -> Library | None:
    if found := BY_TYPE.get(kind):
        return found
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    name, table = next(filter(_KNOWN.__contains__, packages), ""), dlpack.table_of(kind)
    if not (table or (name and hasattr(kind, "__dlpack__"))):
        return None
    key = name, table and table.work_stream, table and table.view
    library = _by_name.get(key) or _by_name.setdefault(key, _KNOWN.get(name, Library)(table))
    return BY_TYPE.setdefault(kind, library)


def on_write(given: object) -> Callable[[], object] | None:
    """Return the call that tells an array's library of a write, if that keeps count."""
    library = of_type(type(given))
    return partial(library.report_write, given) if library and library.report_write else None


def running_pytorch(context: Context) -> Library | None:
    """Return PyTorch if it uses CUDA in this process, whether or not it has given us a tensor."""
    torch = sys.modules.get("torch")
    if context.ordinal is None or not (torch and hasattr(torch, "cuda")):
        return None
    if library := of_type(torch.Tensor) if torch.cuda.is_initialized() else None:
        context.libraries[library] = None
    return library


def stream_for(context: Context, libraries: Sequence[Library]) -> Stream:
    """Return where work goes that has no stream, but arrays of these libraries."""
    if len(libraries) != 1:
        # It would otherwise be left out of a graph without a word.
        for library in libraries or list(context.libraries):
            if library.is_capturing(context):
                return library.current_stream(context)
    return libraries[0].current_stream(context) if libraries else context.default_stream
