"""Those who want to know what the simulators load and run: profiles, and coverage."""

from __future__ import annotations

from ..engine import grid
from ..engine.launch import Launch
from ..engine.meter import Meter
from ..memory.module import Module


class Listener:
    #: The one simulator that it listens to, or None for all.
    device: object = None
    #: Whether it needs more than the lanes that ran each block.
    detailed = False

    def start(self) -> None:
        _LISTENERS[self] = None

    def stop(self) -> None:
        _LISTENERS.pop(self, None)

    def loaded(self, module: Module) -> None: ...

    def ran(self, launch: Launch, meter: Meter) -> None:
        """A grid has ended, perhaps with a fault."""


#: Used as a set that keeps its order.
_LISTENERS: dict[Listener, None] = {}


def listening_to(device: object) -> list[Listener]:
    return [each for each in list(_LISTENERS) if each.device in (None, device)]


def run_grid(launch: Launch, observing: grid.Observing | None) -> None:
    """Run it with a meter, if anyone listens."""
    if not _LISTENERS or not (listeners := listening_to(launch.device)):
        grid.run(launch, observing)
        return
    launch.meter = meter = Meter(launch.program, any(each.detailed for each in listeners))
    try:
        grid.run(launch, observing)
    finally:
        for each in listeners:
            each.ran(launch, meter)
