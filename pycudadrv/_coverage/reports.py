"""Coverage as a table, and as a tracefile of lcov's."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from .._compiler.request import as_bytes
from .._profiling.columns import aligned, printable
from .collector import CoveredFile

_KERNELS_NAMED = 3


def table(files: Collection[CoveredFile], root: Path) -> Iterator[str]:
    rows = sorted([_label(file, root), *_figures([file]), _missed(file)] for file in files)
    head = ["Source", "Lines", "Missed", "Covered", "Missing"]
    return aligned([head, *rows, ["Total", *_figures(files), ""]])


def _label(file: CoveredFile, root: Path) -> str:
    """A text is known by its kernels."""
    if file.text is None:
        path = Path(file.name)
        return printable(str(path.relative_to(root) if path.is_relative_to(root) else path))
    named = sorted(file.kernels)[:_KERNELS_NAMED] + ["..."] * (len(file.kernels) > _KERNELS_NAMED)
    return printable(file.name + f" ({', '.join(named)})" * bool(named))


def _figures(files: Collection[CoveredFile]) -> list[str]:
    counts = [count for file in files for count in file.hits.values()]
    missed = counts.count(0)
    return [str(len(counts)), str(missed), f"{100 * (len(counts) - missed) // len(counts)}%"]


def _missed(file: CoveredFile) -> str:
    """A range goes across lines that have no code."""
    runs = itertools.groupby(sorted(file.hits), lambda line: file.hits[line] > 0)
    spans = ([*lines] for ran, lines in runs if not ran)
    return ", ".join("-".join(map(str, sorted({span[0], span[-1]}))) for span in spans)


def write_lcov(files: Collection[CoveredFile], path: Path) -> None:
    """Sources that are no files are saved in a folder beside it, where genhtml can read them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    records: list[str] = []
    for file in sorted(files, key=lambda each: each.key):
        source = Path(file.name)
        if file.text is not None:
            name = re.sub(r"[^\w.-]", "_", source.name)[-100:]
            source = path.with_name(f"{path.name}.sources") / f"{file.key}-{name}"
            source.parent.mkdir(exist_ok=True)
            source.write_bytes(as_bytes(file.text))
        records += "TN:", f"SF:{source}".replace("\n", " ")
        records += (f"DA:{line},{count}" for line, count in sorted(file.hits.items()))
        records += f"LF:{len(file.hits)}", f"LH:{sum(map(bool, file.hits.values()))}"
        records.append("end_of_record")
    path.write_bytes(os.fsencode("".join(f"{each}\n" for each in records)))
