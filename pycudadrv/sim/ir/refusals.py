"""Why a kernel cannot be decoded."""

from __future__ import annotations


class Unsupported(Exception):
    """Decoding met PTX that may be valid, but is beyond the simulator."""


class Undefined(Unsupported):
    """Decoding met a call of a function that the module only declares."""

    def __init__(self, symbol: str) -> None:
        super().__init__(f"the external function {symbol}")
        self.symbol = symbol


class Invalid(Exception):
    """Decoding met PTX that a driver would refuse."""
