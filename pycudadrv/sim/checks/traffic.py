"""The one object that the device tells of queued work and of waits. It runs the checks on them."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator

from ..._backend.protocol import HostArray
from ..engine.launch import Launch
from ..ir.datatypes import Array
from ..memory.regions import GlobalMemory
from .findings import Findings
from .footprints import Comparison, Footprints, Span, Trace
from .history import History
from .host import HostArrays
from .records import READ, WRITE
from .timeline import Moment


class Check:
    """Of one piece of queued work."""

    def __init__(self, traffic: Traffic, moment: Moment) -> None:
        self._traffic, self.moment, self.findings = traffic, moment, Findings()
        self.comparison = Comparison(traffic.footprints, moment, self.findings)

    def read_host(self, array: HostArray) -> None:
        self._traffic.host.read(array, self.moment, self.findings)

    def write_host(self, array: HostArray, data: HostArray) -> None:
        self._traffic.host.write(array, data, self.moment, self.findings)

    def reach_host(self, array: HostArray) -> None:
        self._traffic.host.reach(array, self.moment, self.findings)

    def read_device(
        self, memory: GlobalMemory, address: int, count: int, mask: Array | None = None
    ) -> None:
        region = memory[address]
        low = address - region.base
        self.comparison.finish([(region, Span(self.moment, READ, low, low + count, mask))])

    @contextlib.contextmanager
    def writing_device(
        self, memory: GlobalMemory, address: int, count: int, mask: Array | None = None
    ) -> Iterator[None]:
        region = memory[address]
        low = address - region.base
        self.comparison.before_write(region, low, low + count)
        yield
        self.comparison.finish([(region, Span(self.moment, WRITE, low, low + count, mask))])

    def begin_launch(self, launch: Launch) -> History:
        return History(launch, self.findings, self.comparison.before_write)

    def end_launch(self, memory: GlobalMemory, history: History, key: Hashable) -> None:
        traces = [
            (region, Trace(self.moment, records, history.describer, history.views, key))
            for region, records in history.records.items()
            if memory.find(region.base)  # The kernel may have freed it.
        ]
        if history.dependent:
            until = history.now if history.awaited is None else history.awaited
            self.comparison.overtake(traces, until)
        self.comparison.finish(traces)


class Traffic:
    def __init__(self) -> None:
        self.footprints, self.host = Footprints(), HostArrays()

    def waited_for(self, moments: Iterable[Moment | None]) -> None:
        for moment in filter(None, moments):
            moment.wait()
        self.footprints.forget_waited()
        self.host.settle(findings := Findings())
        findings.warn()
