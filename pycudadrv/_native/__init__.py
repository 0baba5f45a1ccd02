"""The compiled classes if the extension was built and is wanted, and their stand-ins if not."""

import os
from typing import TYPE_CHECKING

from . import stand_ins

if TYPE_CHECKING or os.environ.get("PYCUDADRV_COMPILED") == "0":
    chosen = stand_ins
else:
    try:
        from . import _compiled as chosen
    except ImportError:
        chosen = stand_ins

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
