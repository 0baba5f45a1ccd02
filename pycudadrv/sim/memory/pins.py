"""Pinned and registered host memory, which kernels reach by its host address too."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..._backend.protocol import HostArray, owned
from ..ir.datatypes import Array
from .host_memory import HostMemory


@dataclass(eq=False)
class _Pin:
    low: int
    high: int
    kept: object
    #: Once a kernel may reach it: what to add to its addresses, and what keeps the sums valid.
    window: tuple[int, object] | None = None

    def as_array(self) -> HostArray:
        size = self.high - self.low
        return np.asarray(memoryview((ctypes.c_uint8 * size).from_address(self.low)))


class Pins:
    def __init__(self, memory: HostMemory) -> None:
        self._memory = memory
        self._pins: dict[int, _Pin] = {}
        self._before_use: Callable[[HostArray], None] | None = None

    def add(self, address: int, length: int, kept: object = None) -> int:
        handle = owned(address)  # Unlike the other handles, these are reused.
        self._pins[handle] = _Pin(address, address + length, kept)
        return handle

    def remove(self, address: int) -> None:
        with suppress(AttributeError):
            del address.live, self._pins[address]  # type: ignore[attr-defined]

    def find(self, address: int, length: int) -> _Pin | None:
        pins = list(self._pins.values())
        return next((pin for pin in pins if pin.low <= address <= pin.high - length), None)

    def _shift(self, pin: _Pin) -> int:
        pin.window = pin.window or self._memory.map(pin.low, pin.high, writable=True)
        return pin.window[0]

    def map(self, address: int, length: int) -> int | None:
        pin = self.find(address, length)
        return address + self._shift(pin) if pin else None

    def begin_launch(self, before_use: Callable[[HostArray], None] | None) -> None:
        """`before_use` gets each range that the kernel may touch, before it does."""
        self._before_use = before_use
        for pin in list(self._pins.values()):
            if before_use and pin.window:
                before_use(pin.as_array())

    def translate(self, addresses: Array) -> Array:
        """Return the device's addresses for those that a kernel has as the host's."""
        translated = addresses
        for pin in list(self._pins.values()):
            inside = (addresses >= pin.low) & (addresses < pin.high)
            if inside.any():
                if self._before_use and not pin.window:
                    self._before_use(pin.as_array())
                translated = np.where(inside, addresses + self._shift(pin), translated)
        return translated
