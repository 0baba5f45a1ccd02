"""One call of an algorithm: checks its arguments before anything is queued, then launches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import CudaBuffer, CudaGrid, CudaKernel, CudaStream, IllegalArgumentException
from .._checks import refusal
from .._common.arrays import is_array
from ._arrays import ALIGNED, Array, Kind, dtype_of
from ._plans import Recording
from ._policy import ExecutionPolicy
from ._program import Program
from ._scalars import PYTHON, argument
from ._source import Access, Value
from ._types import INDEX, PLAIN, DType, words

Values = Mapping[str, Any] | None
#: For the small kernels that give a thread to each tile or word.
HELPER_THREADS = 128
#: One block takes this many tiles more quickly than a second launch would.
FEW_TILES = 4
# A block's counters have 32 bits, and it takes at least this much for each of its threads.
_MOST_COUNTED = 1 << 31
_LEAST_COUNTED_BYTES = 64


@dataclass(slots=True)
class Result:
    """`result` is what to return: the caller's own array, or else the new buffer."""

    result: Any
    buffer: CudaBuffer
    kind: Kind


class Call:
    __slots__ = ("_arguments", "_arrays", "_policy", "_queue", "_recording", "target", "values")

    def __init__(self, policy: ExecutionPolicy, values: Values) -> None:
        if not isinstance(policy, ExecutionPolicy):
            raise refusal("the first argument", "an ExecutionPolicy", policy)
        self._policy, self.target = policy, policy._target
        self._recording = policy if isinstance(policy, Recording) else Recording(policy)
        self._queue = policy._stream or CudaStream.for_arrays(policy._device)
        self._arrays: list[Array] = []
        self._arguments: tuple[object, ...] = ()
        #: All that a kernel is compiled for, of `values`.
        self.values: tuple[Value, ...] = ()
        if values is not None:
            if not isinstance(values, dict | Mapping):
                raise refusal("values", 'a mapping, such as {"limit": 99}', values)
            self.values = tuple(map(self._value, values, values.values()))

    def _value(self, name: str, given: Any) -> Value:
        dtype = given.dtype if isinstance(given, np.generic) else PYTHON.get(type(given))
        what = f"values[{name!r}]"
        if dtype is None and isinstance(given, int | float):  # Such as an IntEnum.
            dtype = PYTHON[int if isinstance(given, int) else float]
        if dtype is None:
            if not is_array(given):
                raise refusal(what, "a number, a NumPy scalar or a device array", given)
            array = self.read(given, what)
            self._arguments += (array.buffer,)
            access: Access = "read" if array.buffer.is_read_only else "write"
            return Value(name, array.dtype, access, array.kind[1])
        dtype = dtype_of(dtype)
        self._arguments += (argument(given, dtype, what),)
        self._recording.is_repeatable &= dtype in PLAIN  # Which a launch takes as it was given.
        return Value(name, dtype, "copy", 0)

    def _open(self, given: Any, what: str) -> Array:
        array, policy = Array(given, what, self._policy), self._policy
        self._recording.views.append((given, array.buffer))
        if policy._stream is None:
            buffers = [each.buffer for each in (*self._arrays, array)]
            self._queue = CudaStream.for_arrays(policy._device, *buffers)
        return array

    def read(self, given: Any, what: str) -> Array:
        array = self._open(given, what)
        self._arrays.append(array)
        return array

    def read_other(self, given: Any, data: Array, *, may_mix: bool) -> Array | None:
        """Check the second input of a call on pairs, if there is one."""
        if given is None:
            return None
        other = self.read(given, "other")
        other.require_count(data.count, "as data has")
        if not may_mix:
            other.require_dtype(data.dtype, "to mix types, choose the result's with dtype=")
        return other

    def write(self, given: Any, what: str, *may_be: Array | None) -> Array:
        """Check an output against the arrays so far. It may be exactly any of `may_be`."""
        array = self._open(given, what)
        if array.buffer.is_read_only:
            raise IllegalArgumentException(
                f"{what} is read-only; copy it with CudaBuffer.from_array"
            )
        for other in self._arrays:
            array.require_apart(other, other in may_be)
        self._arrays.append(array)
        return array

    def output(
        self, given: Any, what: str, count: int, dtype: DType, why_count: str, why_dtype: str
    ) -> Result:
        """Check a flat output, or allocate it if none is given."""
        array = None if given is None else self.write(given, what)
        return self.fitted(given, array, count, dtype, why_count, why_dtype)

    def fitted(
        self,
        given: Any,
        array: Array | None,
        count: int,
        dtype: DType,
        why_count: str,
        why_dtype: str,
    ) -> Result:
        """As `output`, where `write` has already made `array` of what was given."""
        if array is None:
            buffer = self.empty((count,), dtype)
            return Result(buffer, buffer, (dtype, ALIGNED))
        array.require_count(count, why_count)
        array.require_dtype(dtype, why_dtype)
        return Result(given, array.buffer, array.kind)

    def index(self, given: Any, what: str, why: str = "the index") -> Result:
        """As `output`, for one index or count."""
        return self.output(given, what, 1, INDEX, why, "indices and counts have 64 bits")

    def initial(self, init: Any, dtype: DType) -> tuple[object, Array | None]:
        """Return `init` as a scalar argument, and as an array if it is on the device."""
        if init is not None and not is_array(init):
            return argument(init, dtype, "init"), None
        unused = 0 if dtype in PLAIN else bytes(4 * words(dtype))
        if init is None:
            return unused, None
        array = self.read(init, "init")
        array.require_count(1, "as an initial value")
        array.require_dtype(dtype, "it must have the result's type, which dtype= can choose")
        return unused, array

    def empty(self, shape: Any, dtype: DType) -> CudaBuffer:
        buffer = CudaBuffer.empty(self._policy._device, shape, dtype, self._queue)
        self._recording.allocations.append((buffer, 0))
        return buffer

    def scratch(self, byte_count: int, cleared: int = 0) -> CudaBuffer:
        """Return memory to drop, not to close: a graph that captures the call must keep it.

        Its first `cleared` bytes are zero, for a quarter of the host time that a launch takes.
        """
        buffer = CudaBuffer(self._policy._device, byte_count, self._queue)
        if cleared:
            buffer.fill_byte(0, cleared, stream=self._queue)
        self._recording.allocations.append((buffer, cleared))
        return buffer

    def _launch(
        self, kernel: CudaKernel, blocks: int, threads: int, shared: int, *arguments: object
    ) -> None:
        grid = CudaGrid(blocks, threads, shared, self._queue)
        kernel.launch(grid, *arguments + self._arguments)
        self._recording.launches.append((kernel, grid, arguments))

    def launch(self, program: Program, kernel: str, blocks: int, *arguments: object) -> None:
        self._launch(program.kernels[kernel], blocks, program.threads, program.shared, *arguments)

    def assist(self, program: Program, kernel: str, threads: int, *arguments: object) -> None:
        each = min(threads, HELPER_THREADS)
        self._launch(program.kernels[kernel], -(-threads // each), each, 0, *arguments)

    def count(
        self, program: Program, kernel: str, data: Array, shared: int, *arguments: object
    ) -> None:
        """Launch a kernel that uses `for_all` of counting.cuh, in blocks that all run at once."""
        useful = -(-data.nbytes // (program.threads * _LEAST_COUNTED_BYTES))
        blocks = max(min(useful, program.resident(kernel, shared)), -(-data.count // _MOST_COUNTED))
        arguments = data.buffer, data.count, *arguments
        self._launch(program.kernels[kernel], blocks, program.threads, shared, *arguments)

    def copy(self, target: CudaBuffer, source: CudaBuffer) -> None:
        target.copy_from(source, stream=self._queue)
        self._recording.is_repeatable = False


def several(out: Any, count: int, wanted: str) -> tuple[Any, ...]:
    """Check the `out` of a call with several results. Any of them may be None."""
    if out is None:
        return (None,) * count
    if not (isinstance(out, tuple | list) and len(out) == count):
        raise refusal("out", wanted, out)
    return tuple(out)


def text(given: object, what: str) -> str:
    if not isinstance(given, str):
        raise refusal(what, "CUDA C++ in a string", given)
    return given
