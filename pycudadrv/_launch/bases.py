"""The compiled base classes if the extension was built, and their Python twins if not."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING or os.environ.get("PYCUDADRV_COMPILED") == "0":
    from . import records as _twins
else:
    try:
        from . import _fast as _twins
    except ImportError:
        from . import records as _twins

Caution = _twins.Caution
Geometry = _twins.Geometry
Launcher = _twins.Launcher
Pinnable = _twins.Pinnable
Shelf = _twins.Shelf
Slots = _twins.Slots
Span = _twins.Span
take_pooled = _twins.take_pooled
return_pooled = _twins.return_pooled
close_pooled = _twins.close_pooled
take_typed = _twins.take_typed
