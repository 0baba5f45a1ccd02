"""Counts the threads that run each line of the users' sources."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from .._common.cpp import GENERATED
from .._image.names import demangle
from .._profiling.listing import instructions_in, text_of
from ..sim.device.listeners import Listener
from ..sim.engine.launch import Launch
from ..sim.engine.meter import Meter
from ..sim.engine.program import Program
from ..sim.ir.datatypes import Array
from ..sim.memory.module import Module


@dataclass
class CoveredFile:
    """One source."""

    name: str
    #: None if `name` is a file on the disk.
    text: str | None
    kernels: set[str] = field(default_factory=set)
    #: For each line that has code, how many threads ran it.
    hits: dict[int, int] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """Many texts have one name, such as source.cu."""
        if self.text is None:
            return self.name
        return hashlib.sha256(repr((self.name, self.text)).encode()).hexdigest()[:12]

    def add(self, hits: Iterable[tuple[int, int]]) -> None:
        for line, count in hits:
            self.hits[line] = self.hits.get(line, 0) + count


class _Lines:
    """For each of a program's lines, the blocks that have code from it."""

    def __init__(self, program: Program) -> None:
        # An instruction with a guard has run only if the later of its two blocks has.
        ranks = {each: block.rank for block in program.blocks for each in instructions_in(block)}
        pairs = sorted(
            {
                (line, rank)
                for each, rank in ranks.items()
                for line in program.module.users_lines(each)
            }
        )
        sizes = Counter(line for line, _ in pairs)
        self.lines = list(sizes)
        self._ranks = np.array([rank for _, rank in pairs], np.intp)
        self._starts = np.cumsum([0, *sizes.values()])[:-1]

    def threads(self, lanes: Array) -> Array:
        """Return the count of each line's busiest block."""
        return np.maximum.reduceat(lanes[self._ranks], self._starts)


class LineCollector(Listener):
    def __init__(self) -> None:
        self.files: dict[str, CoveredFile] = {}
        self._files_of: WeakKeyDictionary[Module, dict[str, CoveredFile]] = WeakKeyDictionary()
        # A launch only adds to an array, and that is sorted into files at the end.
        self._sums: WeakKeyDictionary[Program, Array] = WeakKeyDictionary()
        self._pending: list[tuple[dict[str, CoveredFile], list[tuple[str, int]], Array]] = []

    def merge(self, other: CoveredFile) -> CoveredFile:
        own = self.files.setdefault(other.key, CoveredFile(other.name, other.text))
        own.kernels |= other.kernels
        own.add(other.hits.items())
        return own

    def loaded(self, module: Module) -> None:
        """Note each line that has code, so that a kernel which is never launched is missed."""
        found: dict[str, CoveredFile] = {}
        for function, body in module.bodies.items():
            kernel = {demangle(function).name} if function in module.entries else set()
            for name, line in {line for each in body for line in module.users_lines(each)}:
                file = found.setdefault(name, CoveredFile(name, None))
                file.kernels |= kernel
                file.hits[line] = 0
        self._files_of[module] = {name: self.merge(file) for name, file in _readable(module, found)}

    def ran(self, launch: Launch, meter: Meter) -> None:
        program = launch.program
        if not (files := self._files_of.get(program.module)):
            return
        lines = program.derived(_Lines)
        if (sums := self._sums.get(program)) is None:
            sums = self._sums[program] = np.zeros(len(lines.lines), np.int64)
            self._pending.append((files, lines.lines, sums))
        sums += lines.threads(meter.blocks["lanes"])

    def stop(self) -> None:
        super().stop()
        while self._pending:
            files, lines, sums = self._pending.pop()
            for (name, line), count in zip(lines, sums.tolist(), strict=True):
                if name in files:
                    files[name].add([(line, count)])


def _readable(module: Module, found: dict[str, CoveredFile]) -> Iterator[tuple[str, CoveredFile]]:
    """Leave out what our own packages generate, and files that are nowhere to be seen."""
    if any(text.endswith(GENERATED) for text in module.texts.values()):
        return
    for name, file in found.items():
        if (text := text_of(module, name)) is None:
            continue
        if name not in module.texts or (os.path.isabs(name) and os.path.isfile(name)):
            file.name = os.path.realpath(name)
        else:
            file.text = text
        yield name, file
