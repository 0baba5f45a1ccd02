"""The instruction set, a module for each family. Importing one registers its decoders."""

from . import (  # noqa: F401
    arithmetic,
    atomic,
    bits,
    compare,
    control,
    convert,
    copies,
    integer,
    mbarrier,
    move,
    real,
    transfer,
    video,
    warp,
)
from .table import ACTIONS as ACTIONS
from .table import TRANSFERS as TRANSFERS
