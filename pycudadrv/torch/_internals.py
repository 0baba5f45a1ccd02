"""All that needs PyTorch's private names. Most of it shows TorchDynamo what a launch is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import Any
from unittest import mock

import torch
from torch._dynamo import variables
from torch._dynamo.decorators import substitute_in_graph
from torch._dynamo.exc import Unsupported
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.variables.builder import VariableBuilder
from torch._inductor.codegen import custom_extern_kernel_codegen as extern
from torch._library.effects import EffectType
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._pytree import tree_map, tree_map_only

from .. import (
    CudaGrid,
    CudaKernel,
    CudaProgramKernel,
    Dim3,
    GpuException,
    GpuNotSupportedException,
    Parameters,
)
from .._native import watch_exports
from . import _grid
from ._source import NumPyScalar

# Dynamo runs a function's bytecode on "variables", each of which stands for a value.
Variable = Any
is_contiguous = torch._prims_common.is_contiguous_or_false
_build = variables.VariableTracker.build
_LAUNCHES = CudaKernel.launch, CudaProgramKernel.launch
_LOOKUPS = CudaProgramKernel.__getitem__, CudaProgramKernel.on


def runs_on_fakes() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def example_of(arguments: Any) -> Any:
    """Return other fakes, with the sizes of the traced call. Using those fixes no symbolic size."""

    def example(given: Any) -> Any:
        if isinstance(given, _grid.SymbolicGrid):
            return _grid.build(*example_of(given._recipe))
        if isinstance(given, torch.Tensor):
            layout = example_of(([*given.shape], given.stride()))
            return torch.empty_strided(*layout, dtype=given.dtype, device=given.device)
        return given.node.hint if isinstance(given, torch.SymInt | torch.SymFloat) else given

    return tree_map(example, arguments)


def keep_in_order(library: torch.library.Library, name: str) -> None:
    library._register_effectful_op(name, EffectType.ORDERED)


def call_directly(op: Any, run: Callable[..., None]) -> None:
    """Have Inductor's code call `run` for `op`. PyTorch's dispatcher takes as long as a launch."""

    def write(node: Any, write_line: Callable[[str], None]) -> None:
        write_line(f"torch.ops.{op}.run({', '.join(node.codegen_args())})")

    op.run = run
    extern.CUSTOM_EXTERN_KERNEL_CODEGEN[f"torch.ops.{op}"] = extern.CustomCodegen(python=write)


def report_writes(op: Any, writes: list[bool]) -> None:
    """While `op` is traced, have autograd hear of its writes, but not differentiate them."""

    def traced(*args: Any) -> None:
        written = [*compress(args, writes)]
        with torch.no_grad():
            given = [_as_view(a, written) if w else a for a, w in zip(args, writes, strict=True)]
            with torch._C._AutoDispatchBelowAutograd():
                op(*given)
        torch.autograd.graph.increment_version(written)

    op.py_impl(torch._C.DispatchKey.Autograd)(traced)


def _as_view(tensor: torch.Tensor, written: list[torch.Tensor]) -> torch.Tensor:
    """Give all tensors with the same memory one base, which `detach()` and `.data` do not.

    PyTorch copies each base, and writes them back in turn, so only the last would keep its writes.
    """
    if not isinstance(tensor, FunctionalTensor):
        return tensor
    bases = [base_of(each) for each in written if torch._C._is_alias_of(each.elem, tensor.elem)]
    whole = bases[0] if len({*map(id, bases)}) == 1 else max(bases, key=torch.numel)
    if whole is (own := base_of(tensor)):
        return tensor
    start = own.storage_offset() - whole.storage_offset()
    is_dense = whole.is_contiguous() and own.is_contiguous() and whole.dtype == tensor.dtype
    if not (is_dense and 0 <= start <= whole.numel() - own.numel()):
        raise GpuNotSupportedException(
            "a traced launch writes parts of one tensor that were detached separately; detach the "
            "whole tensor once, and take views of that"
        )
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class _Values:
    """Turns variables into values, with fakes for tensors, and guards what it takes as constant."""

    def __init__(self, tx: Any) -> None:
        self._tx = tx
        self._symbolic: dict[int, Variable] = {}

    def of(self, variable: Variable) -> Any:
        variable, tx = variable.realize(), self._tx
        if isinstance(variable, _Grid):
            return _grid.SymbolicGrid(*self.of(variable.recipe))
        if isinstance(variable, variables.TensorVariable | variables.SymNodeVariable):
            return self._example(variable)
        kind = variable.python_type()
        if issubclass(kind, tuple | list):
            items = [*map(self.of, variable.unpack_var_sequence(tx))]
            return getattr(kind, "_make", list if issubclass(kind, list) else tuple)(items)
        if issubclass(kind, Mapping):
            pairs = variable.call_method(tx, "items", [], {}).unpack_var_sequence(tx)
            return dict(map(self.of, pairs))
        if kind is Dim3:
            return Dim3(*(self.of(variable.var_getattr(tx, axis)) for axis in "xyz"))
        if not isinstance(variable, variables.UserDefinedObjectVariable):
            if variable.is_python_constant():
                return variable.as_python_constant()
        elif variable.source and not tx.output.side_effects.has_pending_mutation(variable):
            if issubclass(kind, CudaGrid):
                return _grid.SymbolicGrid(*self.of(self.attribute(variable, "_recipe")))
            install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
            return variable.value
        raise GpuNotSupportedException(
            f"a {kind.__name__} that is made or changed inside the function cannot be traced as an "
            "argument of a launch; prepare it outside"
        )

    def attribute(self, variable: Variable, name: str) -> Variable:
        """Read an attribute now, and again in the guards."""
        return _build(self._tx, getattr(variable.value, name), AttrSource(variable.source, name))

    def _example(self, variable: Variable) -> object:
        value = variable.as_proxy().node.meta["example_value"]
        self._symbolic[id(value)] = variable
        if isinstance(variable, variables.NumpyNdarrayVariable):
            if value.ndim:  # Dynamo may work on a copy.
                raise GpuNotSupportedException(
                    "a launch on a NumPy array cannot be traced; pass a tensor"
                )
            return NumPyScalar(self.of(self.call(torch.from_numpy, value)))
        return value

    def call(self, op: Any, *args: Any) -> Variable:
        given = [self._symbolic.get(id(each)) or _build(self._tx, each) for each in args]
        return _build(self._tx, op).call_function(self._tx, given, {})


class _Grid(variables.VariableTracker):  # type: ignore[misc]
    """A grid that the traced function makes. If it leaves the graph, it is made for real."""

    def __init__(self, recipe: Variable, **options: Any) -> None:
        super().__init__(**options)
        self.recipe = recipe

    def python_type(self) -> type:
        return CudaGrid

    def var_getattr(self, tx: Any, name: str) -> Variable:
        if name not in _grid.DIMENSIONS:
            raise Unsupported(f"a grid's {name} cannot be traced; keep what it was made with")
        given = [_build(tx, name), *self.recipe.unpack_var_sequence(tx)]
        return _build(tx, _grid.dimension).call_function(tx, given, {})

    def reconstruct(self, codegen: Any) -> None:
        codegen.add_push_null(lambda: codegen.load_import_from(_grid.__name__, "build"))
        codegen.foreach(self.recipe.items)
        codegen.call_function(3, False)


def _as_grid(covers: bool, args: tuple[Any, ...], keywords: dict[str, Any]) -> CudaGrid:
    """Dynamo makes a `_Grid` in place of this call."""
    return _grid.build(covers, args, keywords)


def _symbolic_grid(*recipe: Any) -> object:
    is_traced = not torch.compiler.is_dynamo_compiling() and runs_on_fakes()
    return _grid.SymbolicGrid(*recipe) if is_traced and _grid.is_symbolic(recipe) else None


@contextlib.contextmanager
def _breaking_the_graph() -> Iterator[None]:
    """Our refusal breaks the graph. The call then runs as it is, or raises for itself."""
    try:
        yield
    except GpuException as error:
        raise Unsupported(str(error)) from None


def _replace_calls(function: Callable[..., Any], handler: Callable[..., Variable]) -> None:
    def wrap(builder: Any, _: object) -> Variable:
        return _Function(function, handler, source=builder.source)

    VariableBuilder._id_dispatch()[id(function)] = wrap


class _Function(variables.UserFunctionVariable):  # type: ignore[misc]
    def __init__(self, fn: Any, handler: Callable[..., Variable], **options: Any) -> None:
        super().__init__(fn, **options)
        self.handler = handler

    def call_function(self, tx: Any, args: Any, keywords: Any) -> Variable:
        return self.handler(tx, *args)


def call_while_tracing(function: Callable[..., Any]) -> None:
    """Have Dynamo call `function` on fakes, and take the plain value that it returns as fixed."""

    def handle(tx: Any, *args: Variable) -> Variable:
        with _breaking_the_graph():
            given = [*map(_Values(tx).of, args)]
            try:
                with tx.fake_mode, mock.patch.object(tx.fake_mode, "allow_non_fake_inputs", True):
                    return _build(tx, function(*given))
            except Exception as error:  # The user's own code may raise anything.
                raise Unsupported(f"{type(error).__name__}: {error}") from None

    _replace_calls(function, handle)


def install(record: Callable[..., None]) -> None:
    """Make Dynamo trace grids and kernels, and give each launch to `record`."""

    class Kernel(variables.UserDefinedObjectVariable):  # type: ignore[misc]
        def call_method(self, tx: Any, name: str, args: Any, keywords: Any) -> Variable:
            method, values = getattr(type(self.value), name, None), _Values(tx)
            if method not in _LAUNCHES + _LOOKUPS:
                return super().call_method(tx, name, args, keywords)
            if len(args) == 2 and args[1].python_type() is Parameters:
                args = [args[0], *values.attribute(args[1], "_values").unpack_var_sequence(tx)]
            with _breaking_the_graph():
                given = [*map(values.of, args)]
                named = {key: values.of(each) for key, each in keywords.items()}
                if method in _LAUNCHES:
                    grid, *given = given or [None]
                    record(values.of(self), grid, tuple(given), named, values.call)
                    return _build(tx, None)
                given = tree_map_only(torch.SymInt, int, given)  # A template needs the number.
                found = method(values.of(self), *given, **named)
            return _build(tx, found, GlobalSource(tx.output.install_global_by_id("kernel", found)))

        def var_getattr(self, tx: Any, name: str) -> Variable:
            if getattr(type(self.value), name, None) in _LOOKUPS:  # Or Dynamo would trace into it.
                return variables.GetAttrVariable(self, name)
            return super().var_getattr(tx, name)

        def mp_subscript_impl(self, tx: Any, key: Variable) -> Variable:
            return self.call_method(tx, "__getitem__", [key], {})

    def wrap(builder: Any, value: object) -> Variable:
        if not isinstance(value, CudaKernel | CudaProgramKernel):
            return wrap_others(builder, value)
        builder.install_guards(GuardBuilder.TYPE_MATCH)
        kernel = Kernel(value, source=builder.source)
        return builder.tx.output.side_effects.track_object_existing(value, kernel)

    wrap_others, VariableBuilder.wrap_user_defined = VariableBuilder.wrap_user_defined, wrap
    _replace_calls(_as_grid, lambda _, *recipe: _Grid(variables.TupleVariable([*recipe])))
    substitute_in_graph(CudaGrid.covering)(lambda *args, **named: _as_grid(True, args, named))
    substitute_in_graph(CudaGrid, is_embedded_type=True)(
        lambda *args, **named: _as_grid(False, args, named)
    )
    watch_exports(vars(torch.compiler), "_is_exporting_flag", _symbolic_grid)
