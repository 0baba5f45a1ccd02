"""The compiled base classes if the extension was built, and their Python twins if not."""

from typing import TYPE_CHECKING

__all__ = ["Geometry", "Launcher", "Pinnable", "Slots", "Span"]

if TYPE_CHECKING:
    from .records import Geometry, Launcher, Pinnable, Slots, Span
else:
    try:
        from ._fast import Geometry, Launcher, Pinnable, Slots, Span
    except ImportError:
        from .records import Geometry, Launcher, Pinnable, Slots, Span
