"""Finds an access that leaves the view that was passed, though it stays inside the allocation."""

from __future__ import annotations

import numpy as np

from ..._backend.protocol import View
from ..engine.faults import within
from ..engine.launch import Launch
from ..ir.code import Step
from ..ir.datatypes import Array
from ..ir.operations import Access
from ..memory.regions import Part, Region
from .history import History


class Views:
    """A pointer is held to the arguments that the code makes it from."""

    def __init__(self, launch: Launch, history: History) -> None:
        self._history = history
        #: For each allocation of which a part was passed: the positions of all that point into it.
        self._pointing: dict[Region, list[int]] = {}
        self._bounds: dict[tuple[Step, Region], list[View]] = {}
        for view in history.views:
            region = launch.memory.find(view.address)
            if region and view.length < region.size:
                self._pointing[region] = [n - 1 for n in launch.arguments_near(region.base)]

    def _allowed(self, step: Step, region: Region) -> list[View]:
        """Return the views that the access may reach, or none if that is not known."""
        sources = self._history.influence.arguments_of(step) & {*self._pointing[region]}
        views = [view for view in self._history.views_of(region) if view.position in sources]
        return views if len(views) == len(sources) else []  # A bare address has no bounds.

    def bounds(self, step: Step, region: Region) -> list[View]:
        if region not in self._pointing:
            return []
        if (step, region) not in self._bounds:
            self._bounds[step, region] = self._allowed(step, region)
        return self._bounds[step, region]

    def check(self, step: Step, access: Access, part: Part, threads: Array) -> None:
        region, _, offsets = part
        # A tensor copy's map bounds it.
        if access.asynchronous == "tensor" or not (views := self.bounds(step, region)):
            return
        outside = np.ones(len(offsets), bool)
        for view in views:
            start = view.address - region.base
            outside &= (offsets < start) | (offsets + access.size > start + view.length)
        if outside.any():
            first = int(outside.argmax())
            address = region.base + offsets.item(first)
            view = min(
                views, key=lambda v: max(v.address - address, address - v.address - v.length)
            )
            self._report(step, access, view, address, threads.item(first))
            self._bounds[step, region] = []

    def _report(self, step: Step, access: Access, view: View, address: int, thread: int) -> None:
        describer = self._history.describer
        self._history.findings.add(
            (describer.place(step.instruction), "outside a view"),
            f"{describer.name}: {access} outside the view that was passed; check the index against "
            "the view's size, or pass the whole buffer",
            within(view, address - view.address),
            f"{describer.thread(thread)}, at {describer.where(step.instruction)}",
        )
