"""`CudaPermission`: Java's guarded actions, as Python's audit events."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from . import _checks
from .errors import IllegalArgumentException

_NAMES = (
    "loadModule",
    "setDeviceLimit",
    "configureDeviceCache",
    "configureDeviceSharedMemory",
    "peerAccess.enable",
    "peerAccess.disable",
)


def audit(name: str, *args: object) -> None:
    sys.audit(f"pycudadrv.{name}", *args)


@dataclass(frozen=True, init=False)
class CudaPermission:
    """Names the audit events of actions that Java guards with a permission.

    Each action raises its event first, so a hook given to `sys.addaudithook` forbids it by raising
    an exception.

    Args:
        name: `"loadModule"`, `"setDeviceLimit"`, `"configureDeviceCache"`,
            `"configureDeviceSharedMemory"`, `"peerAccess.enable"`, `"peerAccess.disable"`,
            `"peerAccess.*"` or `"*"`.
        actions: None or empty, as in Java.

    Attributes:
        events: The set of the events' names, such as `"pycudadrv.loadModule"`.

    Raises:
        IllegalArgumentException: There is no such permission, or `actions` is not empty.
    """

    name: str
    events: frozenset[str]

    def __init__(self, name: str, actions: str | None = None) -> None:
        wild = _checks.instance(name, str, "name") == "*" or name.endswith(".*")
        names = [n for n in _NAMES if (n.startswith(name[:-1]) if wild else n == name)]
        if not names:
            raise IllegalArgumentException(
                f"there is no permission {name!r}; use one of {', '.join(_NAMES)}"
            )
        if actions:
            raise IllegalArgumentException("a CudaPermission has no actions; give only its name")
        vars(self).update(name=name, events=frozenset(f"pycudadrv.{n}" for n in names))
