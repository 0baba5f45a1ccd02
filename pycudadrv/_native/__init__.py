"""The classes of the Cython extension. `_compiled.pyi` explains their fields."""

try:
    from ._compiled import *  # noqa: F403
except ImportError as error:
    # The extension imports NumPy, whose absence no new build would mend.
    if error.name == "numpy":
        raise
    is_absent = isinstance(error, ModuleNotFoundError) and error.name == f"{__name__}._compiled"
    cause = "is not built for this Python" if is_absent else f"cannot be loaded ({error})"
    folder = __file__.rpartition("/")[0]
    raise ImportError(
        f"pycudadrv's extension in {folder} {cause}. In a clone, build it with "
        "`pip install --editable .`, which needs a C compiler and Python's headers. Otherwise "
        "reinstall pycudadrv with pip's --force-reinstall --no-cache-dir"
    ) from None
