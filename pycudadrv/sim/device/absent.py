"""What only a GPU has."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from ...errors import GpuNotSupportedException


def unsupported(action: str, otherwise: str = "") -> GpuNotSupportedException:
    return GpuNotSupportedException(f"the simulator cannot {action}; use a GPU{otherwise}")


def _refusing(action: str, otherwise: str = "") -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise unsupported(action, otherwise)

    return refuse


class Absent:
    native = None

    def can_access_peer(self, peer: object) -> bool:
        return False

    def pump(self) -> None:
        return None

    set_peer_access = _refusing("reach another device")
    stream_flags = has_stream = _refusing("use another library's stream")
    create_linker = add_to_linker = link = destroy_linker = _refusing(
        "link", ", or give CudaModule.compile a list of sources"
    )
    export_memory = import_memory = close_imported_memory = export_event = import_event = _refusing(
        "share memory or events between processes"
    )
