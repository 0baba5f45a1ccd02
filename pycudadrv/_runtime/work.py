"""What can be given to a stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import GpuException
from .resources import Resource


@dataclass(slots=True)
class Work:
    """`function(*arguments, stream)` queues it."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    uses: Sequence[Resource] = ()
    #: What our own graph keeps, because collecting it would close something in `uses`.
    owners: object = None
    #: Host memory or code, which must live until the work is done.
    held: object = None
    #: Returns why another library's graph cannot take it.
    refusal: Callable[[], GpuException] | None = None
    #: Whether it has steps that run on the host, which a graph's conditional block cannot take.
    calls_host: bool = False
    #: The ordinary host arrays that those steps write.
    targets: Sequence[Any] = ()
    #: For a launch in our own capture: its description, and the `uses` that no argument brings.
    launch: Any = None
