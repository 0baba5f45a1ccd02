"""The classes of the Cython extension. `_compiled.pyi` explains their fields."""

try:
    from ._compiled import INLINE_BYTES as INLINE_BYTES
    from ._compiled import Array as Array
    from ._compiled import DeviceState as DeviceState
    from ._compiled import Driver as Driver
    from ._compiled import Geometry as Geometry
    from ._compiled import GraphState as GraphState
    from ._compiled import Handle as Handle
    from ._compiled import Hold as Hold
    from ._compiled import ImplicitOrderState as ImplicitOrderState
    from ._compiled import Launcher as Launcher
    from ._compiled import LaunchNode as LaunchNode
    from ._compiled import MapOwner as MapOwner
    from ._compiled import PlainCache as PlainCache
    from ._compiled import Plan as Plan
    from ._compiled import PooledCache as PooledCache
    from ._compiled import Producer as Producer
    from ._compiled import Region as Region
    from ._compiled import RegionOwner as RegionOwner
    from ._compiled import Slots as Slots
    from ._compiled import StreamState as StreamState
    from ._compiled import capsule_of as capsule_of
    from ._compiled import connect as connect
    from ._compiled import count_as_lent as count_as_lent
    from ._compiled import indexed as indexed
    from ._compiled import is_direct as is_direct
    from ._compiled import kinds_of as kinds_of
    from ._compiled import repeat_plan as repeat_plan
    from ._compiled import view_of as view_of
except ImportError as error:
    # The extension imports NumPy, whose absence no new build would mend.
    if error.name == "numpy":
        raise
    is_absent = isinstance(error, ModuleNotFoundError) and error.name == f"{__name__}._compiled"
    cause = "is not built for this Python" if is_absent else f"cannot be loaded ({error})"
    raise ImportError(
        f"pycudadrv's extension in {__path__[0]} {cause}. In a clone, build it with "
        "`pip install --editable .`, which needs a C compiler and Python's headers. Otherwise "
        "reinstall pycudadrv with pip's --force-reinstall --no-cache-dir"
    ) from None
