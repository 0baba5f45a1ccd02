"""Collects the launches of one profile."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..sim.device.listeners import Listener
from ..sim.engine.launch import Launch
from ..sim.engine.meter import Meter
from ..sim.engine.program import Program
from ..sim.ir.datatypes import Array
from . import findings
from .costs import Waste
from .runs import RunCounts, summed


class KernelReport(NamedTuple):
    """All the launches of one kernel."""

    run: RunCounts
    #: By site, the warp that wasted most, as in a `Meter`.
    worst: Array
    wastes: list[Waste]


class LaunchCollector(Listener):
    detailed = True

    def __init__(self, device: object) -> None:
        self.device, self.runs = device, list[RunCounts]()
        self._worst: dict[Program, Array] = {}
        self._reports: tuple[int, list[KernelReport]] = 0, []

    def ran(self, launch: Launch, meter: Meter) -> None:
        nans = Counter({at: meter.nans.item(at) for at in meter.nans.nonzero()[0].tolist()})
        worst = self._worst.setdefault(launch.program, meter.worst.copy())
        np.copyto(worst, meter.worst, where=_excess(meter.worst) > _excess(worst))
        self.runs.append(
            RunCounts(launch.program, (launch.shape,), meter.blocks, meter.costs, nans)
        )

    def reports(self) -> list[KernelReport]:
        runs = self.runs.copy()
        if len(runs) != self._reports[0]:
            by_program: dict[Program, list[RunCounts]] = {}
            for run in runs:
                by_program.setdefault(run.program, []).append(run)
            sums = [(summed(own), self._worst[program]) for program, own in by_program.items()]
            self._reports = len(runs), [KernelReport(*s, findings.wastes(*s)) for s in sums]
        return self._reports[1]


def _excess(samples: Array) -> Array:
    """It is -1 where no warp has come."""
    return np.where(samples["lanes"], samples["cost"]["actual"] - samples["cost"]["least"], -1)
