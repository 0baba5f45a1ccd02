"""The launch as a primitive of JAX's. Only this file uses its interfaces for extensions."""

from __future__ import annotations

import atexit
import contextlib
import functools
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._native import close_xla_handlers, xla_capsules
from ..errors import GpuNotSupportedException, IllegalArgumentException
from . import _devices, _plan
from ._call import Call

LAUNCH = Primitive("pycudadrv_launch")
LAUNCH.multiple_results = True
_CAPSULES = xla_capsules(_plan.find)


def _bind(call: Call, *operands: Any) -> Any:
    return LAUNCH.bind(*operands, call=call)


_compiled = jax.jit(_bind, static_argnums=0)


def _run_eagerly(*operands: Any, call: Call) -> Any:
    with jax.disable_jit(False):
        return _compiled(call, *operands)


def _result_types(*operands: Any, call: Call) -> list[Any]:
    call.kernel._check_grid(call.grid)
    # In shard_map, any result may differ between devices wherever any operand does.
    varying = frozenset().union(*(each.manual_axis_type.varying for each in operands))
    placement = {
        "sharding": jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P()),
        "manual_axis_type": jax.sharding.ManualAxisType(varying=varying),
    }
    return [jax.core.ShapedArray(each.shape, each.dtype, **placement) for each in call.results]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> tuple[Any, Any]:
    """Launch once for each item, since the kernel knows nothing of a batch."""

    def launch_one(_: None, items: Sequence[Any]) -> Any:
        pairs = zip(operands, items, strict=True)
        return None, _bind(call, *(whole if item is None else item for whole, item in pairs))

    pairs = zip(operands, axes, strict=True)
    batches = [None if axis is None else jax.numpy.moveaxis(each, axis, 0) for each, axis in pairs]
    # Each pass of XLA's loop costs more than a small kernel.
    return jax.lax.scan(launch_one, None, batches, unroll=8)[1], [0] * len(call.results)


def _refuse_gradient(*_: object, call: Call) -> NoReturn:
    raise IllegalArgumentException(
        f"JAX cannot differentiate the kernel {call}; give the function that launches it a "
        "jax.custom_vjp, or pass its inputs through jax.lax.stop_gradient"
    )


@functools.cache
def _targets(platform: str) -> dict[bool, str]:
    """Register the handlers, and return their names by whether XLA may capture them."""
    plan_type = {key: _CAPSULES[key] for key in ("type_id", "type_info")}
    jax.ffi.register_ffi_type("pycudadrv_plan", plan_type, platform)
    handlers = {True: "execute_or_capture", False: "execute_uncaptured"}
    for name in handlers.values():
        stages = {"instantiate": _CAPSULES["instantiate"], "execute": _CAPSULES[name]}
        jax.ffi.register_ffi_target(f"pycudadrv_{name}", stages, platform)
    return {key: f"pycudadrv_{name}" for key, name in handlers.items()}


def _lower(context: Any, *operands: Any, call: Call) -> Any:
    module = context.module_context
    if module.lowering_parameters.for_export:
        raise GpuNotSupportedException(
            f"jax.export cannot carry the kernel {call}; use jax.jit in the process that runs it"
        )
    (platform,) = context.platforms or module.platforms
    name, plan = _plan.enrol(call, _devices.for_lowering(call.source, call.kernel, platform))
    module.add_keepalive(plan)  # Until an executable has it.
    aliases = {each.operand: each.result for each in call.results if each.operand is not None}
    target = _targets("CUDA" if platform == "cuda" else platform)[plan.may_be_captured]
    lower = jax.ffi.ffi_lowering(target, operand_output_aliases=aliases)
    return lower(context, *operands, plan=name)


@atexit.register
def _end_simulations() -> None:
    """JAX's own exit comes next, and holds the GIL while it waits for threads that may need it."""
    if _plan.any_is_simulated():
        for wait in jax.effects_barrier, *(x.block_until_ready for x in jax.live_arrays("cpu")):
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # It is for whoever reads that.
                wait()
    while not close_xla_handlers():
        time.sleep(0.001)


LAUNCH.def_impl(_run_eagerly)
LAUNCH.def_abstract_eval(_result_types)
batching.primitive_batchers[LAUNCH] = _batch
ad.primitive_jvps[LAUNCH] = _refuse_gradient
mlir.register_lowering(LAUNCH, _lower)
