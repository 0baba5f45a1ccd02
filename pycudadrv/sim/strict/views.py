"""Finds an access that leaves the view that was passed, though it stays inside the allocation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..._backend.protocol import View
from ..datatypes import Array
from ..flow import Step
from ..memory import Region
from .history import History, within

if TYPE_CHECKING:
    from ..access import Access, Part
    from ..launch import Launch


class Views:
    """A pointer is held to the arguments that the code makes it from."""

    def __init__(self, launch: Launch, history: History, threads: Array) -> None:
        self._history, self._threads = history, threads
        self._program = launch.program
        #: For each allocation of which a part was passed: the positions of all that point into it.
        self._pointing: dict[Region, list[int]] = {}
        self._bounds: dict[tuple[Step, Region], list[View]] = {}
        for view in history.views:
            region = launch.memory.find(view.address)
            if region and view.length < region.size:
                self._pointing[region] = [n - 1 for n in launch.arguments_near(region.base)]

    def _allowed(self, step: Step, region: Region) -> list[View]:
        """Return the views that the access may reach, or none if that is not known."""
        sources = self._program.arguments_of(step) & {*self._pointing[region]}
        views = [view for view in self._history.views_of(region) if view.position in sources]
        return views if len(views) == len(sources) else []  # A bare address has no bounds.

    def check(self, step: Step, access: Access, part: Part, lanes: Array) -> None:
        region, _, offsets = part
        if region not in self._pointing or access.asynchronous == "tensor":  # Its map bounds it.
            return
        if (step, region) not in self._bounds:
            self._bounds[step, region] = self._allowed(step, region)
        if not (views := self._bounds[step, region]):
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
            self._report(step, access, view, address, self._threads.item(lanes[first]))
            self._bounds[step, region] = []

    def _report(self, step: Step, access: Access, view: View, address: int, thread: int) -> None:
        cast = self._history.cast
        self._history.findings.add(
            (cast.place(step.instruction), "outside a view"),
            f"{cast.name}: {access} outside the view that was passed; check the index against the "
            "view's size, or pass the whole buffer",
            within(view, address - view.address),
            f"{cast.thread(thread)}, at {cast.where(step.instruction)}",
        )
