"""Arguments by name."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence

from ..errors import IllegalArgumentException
from . import refusals
from .signature import KernelSignature

_MISSING = object()


def positions(signature: KernelSignature) -> dict[str, int]:
    return {name: at for at, each in enumerate(signature) if (name := each.name)}


def position(signature: KernelSignature, name: str) -> int:
    if name in (known := positions(signature)):
        return known[name]
    if known or not signature:
        near = difflib.get_close_matches(name, known, 1)
        fix = f"did you mean {near[0]}?" if near else "use one of its names"
        raise IllegalArgumentException(f"{signature} has no parameter {name!r}; {fix}")
    problem = signature[0]._knowledge.problem
    raise IllegalArgumentException(
        f"the parameters of {signature} have no known names{f', because {problem}' * bool(problem)}"
        f"; give {name} by position, or name them all, as in CudaKernel(..., "
        'signature="int n, float* x")'
    )


def bind(
    signature: KernelSignature, args: Sequence[object], named: Mapping[str, object]
) -> tuple[object, ...]:
    """Return all the arguments in their order, by the rules of Python's own calls."""
    bound = [*args, *[_MISSING] * (len(signature) - len(args))]
    for name, given in named.items():
        if bound[at := position(signature, name)] is not _MISSING:
            raise IllegalArgumentException(
                f"{refusals.position(signature, signature[at])} is given by position and by name; "
                "leave one out"
            )
        bound[at] = given
    if missing := [
        each for each, given in zip(signature, bound, strict=False) if given is _MISSING
    ]:
        listed = " and ".join(map(refusals.label, missing))
        raise IllegalArgumentException(f"{signature} was not given {listed}; pass every argument")
    return tuple(bound)
