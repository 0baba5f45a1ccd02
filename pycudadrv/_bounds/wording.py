"""The words for an access that leaves its array, on a GPU and on the simulator."""

from __future__ import annotations

ADVICE = "check the index against the size"


def position(offset: int, length: int, name: str, item_size: int, *, is_typed: bool = True) -> str:
    """Name a byte of an array. Without `is_typed`, `item_size` is only that of the access."""
    if not (length or is_typed):
        return f"byte {offset} of {name}, which is None or empty"
    if not item_size or (
        not is_typed and (item_size == 1 or offset % item_size or length % item_size)
    ):
        return f"byte {offset} of {name}, which has {length}"
    unit = "" if is_typed else f" of {item_size} bytes"
    return f"element {offset // item_size} of {name}, which has {length // item_size}{unit}"


def access(verb: str, size: int) -> str:
    return f"{verb} of {size} byte{'s' * (size != 1)}"
