"""A profile as text."""

from __future__ import annotations

import math
import os
import textwrap
from collections.abc import Iterator, Sequence

from .collector import KernelReport
from .columns import aligned, plural, printable
from .costs import cost_of, used
from .listing import text_of
from .results import ProfileCounts
from .runs import RunCounts

COLUMNS = "Instructions", "Lanes", "Sectors", "Least", "Wavefronts", "Least"
NOTHING = "No kernel ran on the simulator while it was profiled."
_MOST_LINES, _SOURCE_WIDTH, _WIDTH = 12, 44, 100


def cells(counts: ProfileCounts) -> list[str]:
    """Return a figure for each of `COLUMNS`. Sectors are global and local ones."""
    numbers = [counts.instructions, round(counts.active_lanes / max(counts.instructions, 1))]
    for spaces in (("global", "local"), ("shared",)):
        numbers += (sum(used(counts, each, p) for each in spaces) for p in ("", "least_"))
    return [f"{number:,}" if number else "" for number in numbers]


def launches(run: RunCounts) -> str:
    count, shapes = len(run.shapes), {shape[:2] for shape in run.shapes}
    text = f"{count:,} {plural(count, 'launch')}"
    if len(shapes) > 1:
        return text
    return " of ".join([text, *map(_extents, shapes.pop(), ("block", "thread"))])


def _extents(dims: Sequence[int], noun: str) -> str:
    text = " x ".join(map(str, dims)).removesuffix(" x 1").removesuffix(" x 1")
    return f"{text} {plural(math.prod(dims), noun)}"


def text(reports: Sequence[KernelReport]) -> str:
    return "\n\n".join("\n".join(map(printable, _kernel(each))) for each in reports) or NOTHING


def _kernel(report: KernelReport) -> Iterator[str]:
    run = report.run
    shown = sorted(sorted(run.lines, key=lambda line: -cost_of(run.lines[line]))[:_MOST_LINES])
    files = {file for file, _ in shown}
    texts = {file: (text_of(run.program.module, file) or "").split("\n") for file in files}
    rows = [["Line", *COLUMNS, ""]]
    for file, line in shown:
        source = " ".join("".join(texts[file][line - 1 : line]).split())
        source = source if len(source) <= _SOURCE_WIDTH else f"{source[: _SOURCE_WIDTH - 3]}..."
        rows.append([f"{os.path.basename(file)}:{line}", *cells(run.lines[file, line]), source])
    others = len(run.lines) - len(shown)
    rows.append(
        [
            "Total",
            *cells(run.total),
            f"with {others} cheaper {plural(others, 'line')}" * bool(others),
        ]
    )
    yield f"{run.program.name}: {launches(run)}"
    yield from (f"  {row}" for row in aligned(rows))
    for each in (waste.finding for waste in report.wastes):
        place = f"{os.path.basename(each.file)}:{each.line}"
        whole = f"{place}: {each.kind}: {each.message}; {each.mend}"
        yield from textwrap.wrap(whole, _WIDTH, initial_indent="  ", subsequent_indent="    ")
    if not report.wastes:
        yield "  No findings."
