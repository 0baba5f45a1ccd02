"""Turns a traced launch into a call of an operator, which is defined for that purpose."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import operator
import re
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import CudaGrid, CudaKernel, CudaProgramKernel, IllegalArgumentException, Parameters
from .._image import contents
from .._launch import pack
from .._launch.arguments import Argument
from .._launch.types import Kind
from . import _internals
from ._source import NumPyScalar, Source

_library = torch.library.Library("pycudadrv", "FRAGMENT")
_lock = threading.Lock()
#: By a hash of what they run, and then by the identities of the objects that they run it with.
_defined: dict[str, dict[tuple[object, ...], Any]] = {}
_FUNCTIONS: dict[str, Any] = {"launch": CudaKernel.launch, "dispatch": CudaProgramKernel.launch}
_FUNCTIONS |= {"grid": CudaGrid, "covering": CudaGrid.covering}
#: A CUDA graph would keep the value that such an argument had when it was captured.
_MAY_CHANGE = (NumPyScalar, np.void, bytearray, ctypes.Structure, ctypes.Union, ctypes._SimpleCData)


def _new_token(device: torch.device) -> torch.Tensor:
    return torch.empty(1, device=device)


# PyTorch keeps operators with side effects in order, but they may write no tensor. So a launch
# that has such effects writes a token, which one of those makes and a second one takes.
_library.define("begin(Device device) -> Tensor")
_library.define("end(Tensor token) -> ()")
for _name, _function in (("begin", _new_token), ("end", lambda token: None)):
    _library.impl(_name, _function, "CompositeExplicitAutograd")
    _internals.keep_in_order(_library, f"pycudadrv::{_name}")


def placed(kernel: CudaKernel | CudaProgramKernel, *arguments: object) -> CudaKernel:
    return kernel if isinstance(kernel, CudaKernel) else kernel._for_arguments(arguments, None)


def record(
    launched: CudaKernel | CudaProgramKernel,
    grid: object,
    args: tuple[object, ...],
    named: dict[str, object],
    call: Callable[..., Any] = operator.call,
) -> None:
    """Put a launch in the graph that is being traced, where `call` calls an operator.

    Nothing is checked here. The operator makes the same launch, which refuses what it always does.
    """
    kernel, source = placed(launched, args, named), Source()
    if len(args) == 1 and isinstance(args[0], Parameters):
        args = kernel._bind_arguments(args, named)
    method = "launch" if launched is kernel else "dispatch"
    text = method + source.call((launched, grid, *args), named)
    written, has_effects = _effects(kernel, args, named, source)
    bases = {id(_internals.base_of(each)) for each in written}
    # PyTorch may give the kernel a copy of what it writes. Views of that must be of the copy too.
    writes = [
        isinstance(each, torch.Tensor) and id(_internals.base_of(each)) in bases
        for each in source.inputs
    ]
    op = _operator(kernel, text, source, writes, has_effects)
    if not has_effects:
        call(op, *source.inputs)
        return
    module = kernel._cuda_function._module
    place = "cpu" if module.device.is_simulated else f"cuda:{module.device.get_device_id()}"
    token = call(torch.ops.pycudadrv.begin.default, torch.device(place))
    call(op, *source.inputs, token)
    call(torch.ops.pycudadrv.end.default, token)


def _effects(
    kernel: CudaKernel, args: tuple[object, ...], named: dict[str, object], source: Source
) -> tuple[list[torch.Tensor], bool]:
    """Return the tensors that it may write, and whether it has effects that PyTorch cannot see."""
    try:
        places, values = pack.spread(kernel.signature, kernel._bind_arguments(args, named))
    except IllegalArgumentException:  # The launch must be kept, so that it can say so.
        return source.tensors, True
    written, has_effects = [], _uses_other_memory(kernel)
    for place, value in zip(places, values, strict=True):
        if isinstance(value, torch.Tensor):
            written += [value] * (place.writes is not False)
        elif value is not None:
            ctype = place._ctype
            has_effects |= ctype.holds_pointers or ctype.kind is Kind.POINTER
            has_effects |= isinstance(value, Argument) or place.writes is not False
    return written, has_effects or not written


@functools.cache  # Its operators keep the kernel alive anyway.
def _uses_other_memory(kernel: CudaKernel) -> bool:
    """Return whether it may use a `__device__` variable, or an address that it finds in memory."""
    function = kernel._cuda_function
    variables = contents.changeable_globals(function._image, function._backend.runs_cubins)
    if not (found := function._image.origins(function.symbol)):
        return bool(variables)
    origins = (origin for each in found.accesses.values() for origin in each)
    return any(each.loaded or each.name in variables for each in origins)


def _operator(
    kernel: CudaKernel, text: str, source: Source, writes: list[bool], has_effects: bool
) -> Any:
    types, writes = source.types + ["Tensor"] * has_effects, writes + [True] * has_effects
    names = [f"a{at}" for at in range(len(types))]
    parameters = (
        f"{kind}({name}!) {name}" if is_written else f"{kind} {name}"
        for kind, name, is_written in zip(types, names, writes, strict=True)
    )
    schema = f"({', '.join(parameters)}) -> ()"
    # Exact strides would do for all, but with them Inductor can fail to copy a symbolic vector.
    is_dense = all(map(_internals.is_contiguous, source.tensors))
    layout = torch.Tag.needs_contiguous_strides if is_dense else torch.Tag.needs_exact_strides
    tags = [layout, torch.Tag.pt2_compliant_tag]
    tags += [torch.Tag.cudagraph_unsafe] * any(isinstance(o, _MAY_CHANGE) for o in source.objects)
    function = kernel._cuda_function
    # PyTorch's caches on disk know an operator by its name alone.
    facts = function.symbol, text, schema, [tag.name for tag in tags]
    digest = hashlib.sha256(function._image.data + repr(facts).encode()).hexdigest()[:16]
    with _lock:
        alike = _defined.setdefault(digest, {})
        if (key := tuple(map(id, source.constants.values()))) not in alike:
            readable = re.sub(r"\W+", "_", kernel.signature.name, flags=re.ASCII)[:40].strip("_")
            name = f"{readable}_{digest}_{len(alike)}"
            run = eval(f"lambda {', '.join(names)}: {text}", _FUNCTIONS | source.constants)
            alike[key] = _define(name, schema, tags, run, writes)
        return alike[key]


def _define(
    name: str, schema: str, tags: list[torch.Tag], run: Callable[..., None], writes: list[bool]
) -> Any:
    _library.define(name + schema, tags=tags)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pycudadrv::{name}", lambda *_: None, lib=_library)
    op = getattr(torch.ops.pycudadrv, name).default
    _internals.call_directly(op, run)
    _internals.report_writes(op, writes)
    return op
