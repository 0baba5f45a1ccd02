"""The C++ types of a module's variables, and its structs by name."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._image import names
from .._image.declarations import Unit, mentioning
from .._launch import layouts, refusals
from .._launch.declared import Types
from .._launch.types import CType, Kind
from ..errors import IllegalArgumentException, NotFoundCudaException

_SCOPES = re.compile(r"(?:\w+\s*)?::")
_LISTED = 8


def variable(units: Sequence[Unit], symbol: str, size: int) -> CType | None:
    """Return a variable's type, if the compiler has told it, and its size is the driver's."""
    for source in (unit.declarations for unit in mentioning(units, symbol)):
        if source.problem:
            refusals.warn(
                f"the type of {names.demangle(symbol)} is not known, because {source.problem}. Its "
                "copies are not checked, unless they go through its view(dtype)"
            )
        if symbol in source.variables:
            ctype = Types(source)[source.variables[symbol]]
            return ctype if ctype.size == size else None
    return None


def structs(units: Sequence[Unit]) -> list[tuple[str, CType]]:
    """Return each under its own name, and under those of its typedefs."""
    return [
        (own.name, table[index])
        for unit in units
        for table in [Types(unit.declarations)]
        for index, own in enumerate(unit.declarations.types)
        if own.kind in ("struct", "union", "typedef") and _is_struct(table[index])
    ]


def dtype(units: Sequence[Unit], name: str, label: str) -> np.dtype[Any]:
    known = structs(units)
    # The debug information has the namespaces only of the structs that are parameters.
    found = [each for each in known if _spelled(each[0]) == _spelled(name)] or [
        (own, ctype)
        for own, ctype in known
        if _spelled(_SCOPES.sub("", own)) == _spelled(_SCOPES.sub("", name))
        and not ("::" in own and "::" in name.partition("<")[0])
    ]
    dtypes = {layouts.dtype_of(ctype): own for own, ctype in found}
    if len(dtypes) > 1:
        raise IllegalArgumentException(
            f"{name!r} names {len(dtypes)} structs in {label} ({', '.join(dtypes.values())}); give "
            "its namespace, or rename one"
        )
    if dtypes:
        return next(iter(dtypes))
    problems = [unit.declarations.problem for unit in units if unit.declarations.problem]
    if problems or not units:
        cause = (
            problems[0]
            if problems
            else "only compile() learns them, and only a program's save() keeps them"
        )
        raise NotFoundCudaException(
            f"the structs of {label} are not known, because {cause}; write the dtype yourself, "
            "with np.dtype(..., align=True)"
        )
    nearest = difflib.get_close_matches(name[:200], {own for own, _ in known}, _LISTED, 0)
    raise NotFoundCudaException(
        f"no kernel's parameter or variable in {label} uses a struct {name!r}; "
        + (f"the nearest are: {', '.join(nearest)}" if nearest else "they use none")
    )


def _is_struct(ctype: CType) -> bool:
    return ctype.kind is Kind.AGGREGATE and ctype.size > 0


def _spelled(name: str) -> list[str]:
    # Libraries keep their types in inline namespaces, such as cuda::std::__4.
    return names.canonical(re.sub(r"(?<=::)__\w+::", "", name.strip().removeprefix("::")))
