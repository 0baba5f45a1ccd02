"""How far an approximate result may lie from the recorded one."""

from dataclasses import dataclass

import numpy as np

from differential.values import FORMATS


@dataclass(frozen=True)
class Tolerance:
    """A result passes if it meets any one bound. A NaN must always match bit for bit.

    The bounds are documented against the true value, which the recording misses too, so each is
    widened by the one ulp that rounding the true value may cost.
    """

    type: str
    ulps: int = 0
    relative: float = 0
    absolute: float = 0
    flushes: bool = False  # No result is subnormal, so zero neighbours the least normal number.

    def accepts(self, expected, actual, operands=()):
        """Which results pass. Those of a zero, infinite or NaN operand must be exact."""
        f = FORMATS[self.type.removesuffix("x2")]
        passed = np.ones(len(expected), bool)
        for shift in range(0, f.bits * (1 + self.type.endswith("x2")), f.bits):
            lanes = [
                column.astype(np.uint64) >> np.uint64(shift) & np.uint64(2 * f.sign - 1)
                for column in (expected, actual, *operands)
            ]
            passed &= (lanes[0] == lanes[1]) | self._near(f, *lanes)
        return passed

    def _near(self, f, expected, actual, *operands):
        def magnitude(bits):
            return (bits & np.uint64(f.sign - 1)).astype(np.int64)

        want, got = magnitude(expected), magnitude(actual)
        allowed = (want <= f.infinity) & (got <= f.infinity)
        for operand in map(magnitude, operands):
            allowed &= (operand > 0) & (operand < f.infinity)
        if self.flushes:
            allowed &= (got == 0) | (got >= f.normal)
            want, got = (np.maximum(x, f.normal - 1) for x in (want, got))
        same_sign = (expected ^ actual) < np.uint64(f.sign)
        near = same_sign & (abs(want - got) <= self.ulps + 1)
        with np.errstate(all="ignore"):
            x, y = f.decode(expected), f.decode(actual)
            bound = np.maximum(self.absolute, self.relative * abs(x))
            near |= (bound > 0) & (abs(x - y) <= bound + abs(x) / f.normal) & np.isfinite(x)
        return allowed & near
