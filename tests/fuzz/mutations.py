"""Damage that keeps most of a format's structure, so that it gets past the first check."""

import json
import re
import struct

NUMBERS = (
    *("0", "1", "2", "3", "7", "33", "-1", "09", "1e999", "1.5", "0f7FC00000", "0d01", "0xFF"),
    *("65537", "2147483648", "1099511627776", "0xFFFFFFFFFFFFFFFF", "18446744073709551616"),
    *("1<<63", "1/0", "9" * 5000, "0x" + "F" * 5000),
)
TYPES = re.findall(
    r"\S+",
    ".pred .b8 .b16 .b32 .b64 .b128 .u8 .u16 .u32 .u64 .u128 .s8 .s32 .s64 .s128 .f8 .f16 .f32 "
    ".f64 .f128 .f16x2 .f32x2 .b64x2 .b128x2 .bf16 .bf32 .texref .v2 .v4 .v8 .reg .param .local "
    ".shared .global .const .tex .extern .entry .func",
)
MANGLING = (*"PRKIENJXLFZMé", "S_", "S0_", "S3_", "T_", "T0_", "Dp", "Dt", "A9_", "Ul", "cv", "1a")
MARKS = [*'{}[]()<>,;:|!@=+-*&"\\#_\n\0é\ud800', "/*", "//", "::", "{}", "[]", "()", "<4>", ".x"]
_TOKEN = re.compile(r"\.?[\w$%]+(?:::\w+)*|\s+|.", re.DOTALL)


def tokens(text):
    return _TOKEN.findall(text)


def _like(rng, token, pool):
    """Return another token of the same class."""
    if token[0].isdigit():
        return rng.choice(NUMBERS)
    if token[0] == "." and rng.random() < 0.5:
        return rng.choice(TYPES)
    tries = (rng.choice(pool) for _ in range(30))
    alike = (t for t in tries if (t[0] == ".") == (token[0] == ".") and t[-1].isalnum())
    return next(alike, token)


def edit_tokens(rng, text, other):
    """Change one token or operand of `text`, borrowing from it or from `other`."""
    parts = tokens(text) or [" "]
    pool = rng.choice((parts, parts, tokens(other) or parts))
    words = [at for at, token in enumerate(parts) if token[-1].isalnum()] or [0]
    at, name = rng.choice(words), _like(rng, "a", pool)
    token = parts[at]
    match rng.randrange(12):
        case 0:
            parts[rng.randrange(len(parts))] = rng.choice(("", *MARKS))
        case 1:
            parts[at] = rng.choice(("", token * 2, token + rng.choice(MARKS) * 200))
        case 2:
            shape = rng.choice(("{A}", "{A,A}", "{A,B,A,B}", "[A]", "[A+N]", "(A)", "A|B", "!A"))
            fill = {"A": token, "B": name, "N": rng.choice(NUMBERS)}
            parts[at] = "".join(fill.get(character, character) for character in shape)
        case 3:
            number = rng.choice(NUMBERS)
            parts[at] += rng.choice((f", {name}", f"[{number}]", f"+{number}", f"={number}"))
        case 4:
            parts[at] += _like(rng, ".a", pool)
        case 5:
            parts[at] = rng.choice((*NUMBERS, "{}", "()", "[]", "_"))
        case 6:
            del parts[at : at + rng.randrange(1, 7)]
        case _:
            parts[at] = _like(rng, token, pool)
    return "".join(parts)


def edit_lines(rng, text, other):
    """Drop, repeat, move or borrow a line, or change a token in one."""
    lines = text.split("\n")
    # The header stays whole most of the time, or little else would be read.
    at = rng.randrange(min(3, len(lines) - 1) * (rng.random() < 0.98), len(lines))
    match rng.randrange(10):
        case 0:
            del lines[at]
        case 1:
            lines.insert(at, rng.choice(lines))
        case 2:
            lines.insert(at, rng.choice(other.split("\n")))
        case 3:
            lines[at] = edit_tokens(rng, lines[at], other)
        case _:
            lines[at] = edit_tokens(rng, lines[at], text)
    return "\n".join(lines)


def edit_symbol(rng, symbol, other):
    """Splice mangled names, or insert a piece of their grammar."""
    at, start = rng.randint(2, max(2, len(symbol))), rng.randrange(len(other))
    piece = rng.choice(
        (
            other[start : start + rng.randrange(1, 30)],
            rng.choice(MANGLING),
            "",
        )
    )
    return (
        symbol[:at] + piece * rng.choice((1, 1, 1, 2, 40, 2000)) + symbol[at + rng.randrange(3) :]
    )


def edit_fields(rng, data, tables):
    """Overwrite an aligned integer with an edge value or a neighbour, mostly within `tables`."""
    data, form = bytearray(data), rng.choice("BHIIQ")
    size = struct.calcsize(form)
    start, length = rng.choice((*tables, (0, len(data))))
    at, twin = (min(start + rng.randrange(length) // size * size, len(data) - size) for _ in "ab")
    old, other = (struct.unpack_from(f"<{form}", data, place)[0] for place in (at, twin))
    edges = 0, 1, 2, -1, 1 << 8 * size - 1, len(data), other, old + 1, old - 1, old + 24, old * 2
    struct.pack_into(f"<{form}", data, at, rng.choice((*edges, rng.getrandbits(8))) % 256**size)
    return bytes(data)


def edit_json(rng, value):
    """Replace, drop or add one element, at any depth."""
    odd = (None, True, 0, -1, 10**30, 1.5, "", "x\0", "\ud800", "/", [], [[]], {}, {"a": 1})
    if isinstance(value, str) and rng.random() < 0.5:
        return edit_lines(rng, value, json.dumps(value))
    if not (value and isinstance(value, list | dict)) or rng.random() < 0.1:
        return rng.choice(odd)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (roll := rng.random()) < 0.8:
        value[key] = edit_json(rng, value[key])
    elif roll < 0.9:
        del value[key]
    elif isinstance(value, list):
        value.append(rng.choice(odd))
    else:
        value[str(rng.choice(odd))] = value.pop(key)
    return value
