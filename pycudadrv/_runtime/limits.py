"""A device's limits, as the program has set them."""

from __future__ import annotations

from .._backend.protocol import Backend

_STACK_SIZE = 0  # CU_LIMIT_STACK_SIZE
# A function with bounds checks keeps the bounds on the stack too. The driver reserves the stack
# for every thread that the device can hold, so what is added has a ceiling.
_GROWTH, _MOST_ADDED = 7, 16 << 10


class DeviceLimits:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        #: The program's own stack size, once the device has more.
        self._stack: int | None = None

    def __getitem__(self, limit: int) -> int:
        if limit == _STACK_SIZE and self._stack is not None:
            return self._stack
        return self._backend.limit(limit)

    def __setitem__(self, limit: int, value: int) -> None:
        self._backend.set_limit(limit, value)
        if limit == _STACK_SIZE and self._stack is not None:
            self._stack = None
            self.deepen_stack()

    def deepen_stack(self) -> None:
        """Let a recursion with bounds checks go as deep as it does without."""
        if self._stack is None:
            own = self._backend.limit(_STACK_SIZE)
            self._backend.set_limit(_STACK_SIZE, own + min(_GROWTH * own, _MOST_ADDED))
            self._stack = own
