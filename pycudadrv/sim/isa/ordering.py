"""The modifiers that all memory instructions share: spaces, vectors, ordering and caching."""

from __future__ import annotations

from typing import Any

from ..._image.ptx_operands import Operand
from .op import Op

#: The spellings of each space. `Access.peers` tells the cluster's shared memory from a block's.
SPACES = {
    "global": "global",
    "const": "const",
    "local": "local",
    **dict.fromkeys(("shared", "shared::cta", "shared::cluster"), "shared"),
    **dict.fromkeys(("param", "param::entry", "param::func"), "param"),
}
VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
_SCOPES = ("cta", "cluster", "gpu", "sys", "gl")
_CACHING = ("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "mmio")


def memory_order(op: Op, default: str = "weak") -> dict[str, Any]:
    """Take the modifiers of ordering and caching, and return them as keywords of an `Access`.

    With one memory, only observers care.
    """
    order, uncached = op.choice(_ORDERS, default), bool({"cg", "cv"} & {*op.modifiers})
    scope = {"cta": "block", "cluster": "cluster"}.get(op.choice(_SCOPES), "device")
    op.modifiers = [m for m in op.modifiers if m not in _CACHING and m[:4] not in ("L1::", "L2::")]
    peers = "shared::cluster" in op.instruction.modifiers
    return {"order": order, "scope": scope, "uncached": uncached, "peers": peers}


def operands(op: Op, least: int, most: int | None = None) -> tuple[Operand, ...]:
    """Return the operands without a cache policy."""
    extra = "L2::cache_hint" in op.instruction.modifiers
    given = op.operands(least + extra, (most or least) + extra)
    return given[: len(given) - extra]
