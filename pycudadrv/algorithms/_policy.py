"""`ExecutionPolicy`: where the algorithms run, and in tiles of which shape."""

from __future__ import annotations

import functools
from typing import Any

from .. import CudaDevice, CudaStream, IllegalArgumentException
from .._checks import instance, integer, refusal
from ._tiling import Target

# Equal targets are one object, so that finding a compiled kernel hashes only an address.
_target = functools.cache(Target)


class ExecutionPolicy:
    """Where the algorithms run, and how many elements a block takes: their first argument.

        policy = ExecutionPolicy(device)
        sort(policy, keys)

    It is immutable, threads may share it, and without a stream it pickles. Keep one rather than
    making one for each call.

    Args:
        device: The `CudaDevice` that holds the arrays.
        stream: A `CudaStream` of that device, or another library's stream. With None, a call goes
            on the current stream of its arrays' library, or else on the default stream.
        threads_per_block: A multiple of 32, up to 1024. None lets each algorithm choose.
        items_per_thread: From 1 to 64 elements. None lets each algorithm choose.

    Raises:
        IllegalArgumentException: A number is out of range, or the stream is another device's.
    """

    __slots__ = ("_device", "_stream", "_target")

    def __init__(
        self,
        device: CudaDevice,
        stream: Any = None,
        threads_per_block: int | None = None,
        items_per_thread: int | None = None,
    ) -> None:
        instance(device, CudaDevice, "device")
        if not (stream is None or isinstance(stream, CudaStream)):
            CudaStream.wrap(device, stream)  # Only for its checks: arrays on it would be held.
        elif stream is not None and stream.device != device:
            raise IllegalArgumentException(
                f"the stream is on {stream.device}; create one on {device}"
            )
        if threads_per_block is not None:
            threads_per_block = integer(threads_per_block, "threads_per_block", 32, 1024)
            if threads_per_block % 32:
                raise refusal("threads_per_block", "a multiple of 32", threads_per_block)
        if items_per_thread is not None:
            items_per_thread = integer(items_per_thread, "items_per_thread", 1, 64)
        self._device, self._stream = device, stream
        self._target = _target(device, threads_per_block, items_per_thread)

    @property
    def device(self) -> CudaDevice:
        """The device on which the algorithms run."""
        return self._device

    @property
    def stream(self) -> Any:
        """The stream as it was given, or None."""
        return self._stream

    @property
    def threads_per_block(self) -> int | None:
        """The threads of a block, or None if each algorithm chooses."""
        return self._target.threads

    @property
    def items_per_thread(self) -> int | None:
        """The elements that a thread takes, or None if each algorithm chooses."""
        return self._target.items

    def __reduce__(self) -> tuple[Any, ...]:
        shape = self.threads_per_block, self.items_per_thread
        return ExecutionPolicy, (self._device, self._stream, *shape)

    def __repr__(self) -> str:
        shape = f"{self.threads_per_block}, {self.items_per_thread}"
        return f"ExecutionPolicy({self.device}, {self._stream}, {shape})"
