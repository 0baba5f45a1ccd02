"""A profile as a web page, from the template `page.html`."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jinja2

from . import table
from .collector import KernelReport
from .costs import WEIGHTS, cost_of
from .listing import text_of
from .picture import Picture, picture
from .results import ProfileCounts

_CONTEXT = 3  # The lines that are shown on each side of one that ran.


class PageText(str):
    """A page's text, which a notebook shows as the page."""

    fragment: str

    def _repr_html_(self) -> str:
        return self.fragment


class SourceRow(NamedTuple):
    line: int
    text: str
    cells: list[str]
    #: Its cost, as a share of the costliest line's.
    heat: float
    kinds: list[str]
    follows_gap: bool


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["basename"] = os.path.basename
    return environment.get_template("page.html")


def _render(kernels: list[dict[str, Any]], *, alone: bool) -> str:
    text = _template().render(kernels=kernels, alone=alone, table=table)
    # Then it can be saved in any encoding, also if a source had bytes that are not UTF-8.
    return text.encode(errors="replace").decode().encode("ascii", "xmlcharrefreplace").decode()


def page(reports: Sequence[KernelReport]) -> PageText:
    kernels = [_kernel(each) for each in reports]
    text = PageText(_render(kernels, alone=True))
    text.fragment = _render(kernels, alone=False)
    return text


def _kernel(report: KernelReport) -> dict[str, Any]:
    run = report.run
    traffic = {each.number: each for each in run.traffic() if each.space != "local"}

    def drawn(site: int) -> Picture:
        return picture(report.worst[site], traffic[site].site.size)

    findings = [(w.finding, None if w.site is None else drawn(w.site)) for w in report.wastes]
    busiest = None
    if traffic and not any(drawing for _, drawing in findings):
        most = max(traffic.values(), key=lambda each: WEIGHTS[each.space] * each.actual)
        busiest = run.line_of(most.site.step.instruction), drawn(most.number)
    files = dict.fromkeys(file for file, _ in run.lines)
    return {
        "name": run.program.name,
        "launches": table.launches(run),
        "total": table.cells(run.total),
        "findings": findings,
        "busiest": busiest,
        "files": {file: list(_rows(report, file)) for file in files},
    }


def _rows(report: KernelReport, file: str) -> Iterator[SourceRow]:
    run = report.run
    texts = (text_of(run.program.module, file) or "").rstrip().split("\n")
    ran = {line for each, line in run.lines if each == file}
    near = {line + step for line in ran for step in range(-_CONTEXT, _CONTEXT + 1)}
    shown = ran | {line for line in near if 0 < line <= len(texts)}
    most, first = max(map(cost_of, run.lines.values())), min(shown)
    for line in sorted(shown):
        counts, text = run.lines.get((file, line), ProfileCounts()), "".join(texts[line - 1 : line])
        found = (each.finding for each in report.wastes)
        kinds = list(dict.fromkeys(f.kind for f in found if (f.file, f.line) == (file, line)))
        follows_gap = line != first and line - 1 not in shown
        yield SourceRow(line, text, table.cells(counts), cost_of(counts) / most, kinds, follows_gap)
