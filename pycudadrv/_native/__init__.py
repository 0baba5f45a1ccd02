"""The classes of the Cython extension. `_compiled.pyi` explains their fields."""

try:
    from ._compiled import BlockCache as BlockCache
    from ._compiled import Driver as Driver
    from ._compiled import Geometry as Geometry
    from ._compiled import GraphState as GraphState
    from ._compiled import Handle as Handle
    from ._compiled import Launcher as Launcher
    from ._compiled import LaunchNode as LaunchNode
    from ._compiled import LineState as LineState
    from ._compiled import MapOwner as MapOwner
    from ._compiled import Producer as Producer
    from ._compiled import Region as Region
    from ._compiled import RegionOwner as RegionOwner
    from ._compiled import Slots as Slots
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
