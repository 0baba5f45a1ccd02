"""Text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence


def printable(line: str) -> str:
    """Escape line breaks and terminal controls, which a file's name, text or symbols may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def plural(count: int, noun: str) -> str:
    return noun + ("" if count == 1 else "es" if noun.endswith(("ch", "s")) else "s")


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Each row has a label, some figures and a remark."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *figures, remark in rows:
        cells = label.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), remark
        yield "  ".join(cells).rstrip()
