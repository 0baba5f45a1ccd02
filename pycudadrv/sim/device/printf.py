"""C's formats, applied to the block of arguments that a kernel passes to vprintf."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable

#: Caps strings, widths and precisions, as the size of a GPU's buffer does.
LONGEST = 1 << 20

_FIELD = re.compile(
    rb"%([-+ #0]*)(\*|\d{0,9})(?:\.(\*|\d{0,9}))?(hh|h|ll|l|[jzt])?([diuoxXcspfFeEgGaA%])"
)
_INTEGER_BITS = {"hh": 8, "h": 16, "": 32}


def render(
    template: bytes,
    address: int,
    read: Callable[[int, int], int],
    string: Callable[[int, int | None], bytes],
) -> tuple[bytes, int]:
    """Return the text, and how many arguments it took; each is aligned to its own size."""
    count = 0

    def take(size: int) -> int:
        nonlocal address, count
        address += -address % size + size
        count += 1
        return read(address - size, size)

    def number(given: bytes) -> int:
        return max(
            -LONGEST, min(_signed(take(4), 32) if given == b"*" else int(given or 0), LONGEST)
        )

    def field(match: re.Match[bytes]) -> bytes:
        flags, length, kind = match[1].decode(), (match[4] or b"").decode(), match[5].decode()
        if kind == "%":
            return b"%"
        width, precision = number(match[2]), -1 if match[3] is None else number(match[3])
        prefix, pad_with_zeros = "", "0" in flags
        if kind == "s":
            start = take(8)
            body = string(start, precision if precision >= 0 else None) if start else b"(null)"
        elif kind == "c":
            body = bytes([take(4) & 0xFF])
        elif kind == "p":
            body = b"%#x" % pointer if (pointer := take(8)) else b"(nil)"
        elif kind in "diuoxX":
            bits = _INTEGER_BITS.get(length, 64)
            prefix, body = _integer(take(max(bits, 32) // 8), bits, flags, precision, kind)
            pad_with_zeros &= precision < 0
        else:
            (value,) = struct.unpack("<d", take(8).to_bytes(8, "little"))
            prefix, body = _real(value, flags, precision, kind)
            pad_with_zeros &= math.isfinite(value)
        head = prefix.encode()
        if "-" in flags or width < 0:
            return (head + body).ljust(abs(width))
        if pad_with_zeros and kind not in "scp":
            return head + body.rjust(width - len(head), b"0")
        return (head + body).rjust(width)

    return _FIELD.sub(field, template), count


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _sign(negative: bool, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " * (" " in flags)


def _integer(raw: int, bits: int, flags: str, precision: int, kind: str) -> tuple[str, bytes]:
    value = _signed(raw, bits) if kind in "di" else raw % (1 << bits)
    digits = format(abs(value), "d" if kind in "diu" else kind) if value or precision else ""
    digits, prefix = digits.zfill(precision), _sign(value < 0, flags) if kind in "di" else ""
    if "#" in flags and kind == "o" and not digits.startswith("0"):
        digits = "0" + digits
    if "#" in flags and kind in "xX" and value:
        prefix = "0" + kind
    return prefix, digits.encode()


def _real(value: float, flags: str, precision: int, kind: str) -> tuple[str, bytes]:
    prefix, size = _sign(math.copysign(1, value) < 0, flags), abs(value)
    if kind not in "aA" or not math.isfinite(size):
        spec = f"{'#' * ('#' in flags)}.{6 if precision < 0 else precision}"
        return prefix, format(size, spec + kind.replace("a", "f").replace("A", "F")).encode()
    mantissa, exponent = size.hex()[2:].split("p")
    digits = mantissa.replace(".", "").ljust(14, "0")
    if 0 <= precision < 13:
        digits = f"{round(int(digits, 16) / 16 ** (13 - precision)):0{precision + 1}x}"
    fraction = digits[1:].rstrip("0") if precision < 0 else digits[1:].ljust(precision, "0")
    text = f"{digits[0]}{'.' * bool(fraction or '#' in flags)}{fraction}p{exponent}"
    return (prefix + "0x", text.encode()) if kind == "a" else (prefix + "0X", text.upper().encode())
