"""The compiled classes if the extension was built and is wanted, and their stand-ins if not."""

import importlib
import os
from typing import TYPE_CHECKING

from . import stand_ins

#: Why the extension is not in use although it is wanted, and what to do; else None.
PROBLEM: str | None = None

if TYPE_CHECKING or os.environ.get("PYCUDADRV_COMPILED") == "0":
    chosen = stand_ins
else:
    try:
        chosen = importlib.import_module("._compiled", __name__)
    except ImportError as error:
        chosen = stand_ins
        is_absent = isinstance(error, ModuleNotFoundError)
        cause = "was not built" if is_absent else f"cannot be loaded ({error})"
        # pip keeps the wheel that it built without the extension, and would install it again.
        PROBLEM = (
            f"pycudadrv's extension {cause}, so launches are several times slower. Reinstall "
            "pycudadrv with pip's --force-reinstall --no-cache-dir: from a manylinux wheel, or "
            "from source once you have a C compiler and Python's headers"
        )

COMPILED = chosen is not stand_ins
BlockCache = chosen.BlockCache
Driver = chosen.Driver
Geometry = chosen.Geometry
GraphState = chosen.GraphState
Handle = chosen.Handle
Launcher = chosen.Launcher
LaunchNode = chosen.LaunchNode
LineState = chosen.LineState
MapOwner = chosen.MapOwner
Producer = chosen.Producer
Region = chosen.Region
RegionOwner = chosen.RegionOwner
Slots = chosen.Slots
