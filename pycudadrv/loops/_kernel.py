"""`Kernel`: a tree of statements, compiled and launched."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import (
    CompilationException,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    IllegalArgumentException,
)
from .._checks import instance, integer, refusal
from .._common.arrays import check_stream
from .._common.cpp import GENERATED
from .._common.memo import REFUSALS, Memo
from .._tracing import untraced
from . import _code
from ._generate import Generator
from ._segments import GENERAL, INSTANCES, Segment, segment, with_arrays
from ._shape import Dims, Shapes, longest
from ._statements import LocalArray, Param, Statement
from ._statements import statements as checked_statements
from ._tree import Definition, Tree

#: Offsets are `int` while lengths and strides stay within this, so that their sums fit too.
_NARROW = 1 << 30


class _Plan(NamedTuple):
    kernel: CudaKernel
    blocks: tuple[int, ...]
    threads: tuple[int, ...]


#: The kernel; its grid without a stream, and that grid's blocks and threads; how many arguments the
#: caller gives; the further ones, with None for each array of indices; and which segments those
#: are. A plain tuple unpacks more quickly than a named one.
_Launch = tuple[CudaKernel, CudaGrid, Dims, Dims, int, tuple[Any, ...], tuple[int, ...]]


class Kernel:
    """A tree of statements and the bodies that it runs, compiled into one kernel.

        double = Kernel(device, For("i", global_x_loop, Lambda(0)),
                        indices=["i"], arguments="float* y", bodies=["y[i] *= 2;"])
        double.launch([range(1000)], y)

    It compiles once, when it is made. Threads may share it, and it pickles.

    Args:
        device: The `CudaDevice` to compile for and run on.
        *statements: The policy. They run in order, with no barrier between them.
        bodies: Strings of C++ statements, which `Lambda` names by position. A body sees the
            arguments, the params, the preamble, and the indices that the loops around it bind.
        indices: A name for each loop index. In a body it is a `const long long`.
        arguments: The kernel's C++ parameter list, such as `"const float* x, int n"`.
        params: A `Param` or `LocalArray` for each name: variables that last from body to body.
        preamble: C++ that precedes the kernel, such as includes, types and `__device__` functions.
        options: NVRTC's options.
        name: The kernel's name in messages and profilers.
        max_threads: The most threads in a block, which also grows up to that. With None it grows
            to 256, or to 1024 in a kernel of one block.
        max_blocks: The most blocks in a launch, or None for the device's limit.
        occupancy: Whether loop mappings get only as many blocks as the device runs at once. Unless
            tiles and sizes settle the block, it then grows to the size of highest occupancy.
        strided: The positions in `arguments`, from 0, at which a view or another library's array
            may have any layout, or True for all.

    Raises:
        IllegalArgumentException: The tree cannot run correctly, as when some threads would miss a
            barrier, or a tile is too large for the device. The message names the statement.
        CompilationException: The C++ does not compile, or the shared arrays take over 48 KiB. The
            message names the body and its line.
        GpuNotSupportedException: NVRTC is not installed.
    """

    def __init__(
        self,
        device: CudaDevice,
        *statements: Statement,
        bodies: Sequence[str],
        indices: Sequence[str] = (),
        arguments: str = "",
        params: Mapping[str, Param | LocalArray] | None = None,
        preamble: str = "",
        options: Iterable[str] = (),
        name: str = "kernel",
        max_threads: int | None = None,
        max_blocks: int | None = None,
        occupancy: bool = False,
        strided: bool | Sequence[int] = False,
    ) -> None:
        self._device = instance(device, CudaDevice, "device")
        self._occupancy = instance(occupancy, bool, "occupancy")
        if max_threads is not None:
            most = device.get_attribute(device.ATTRIBUTE_MAX_THREADS_PER_BLOCK)
            max_threads = integer(max_threads, "max_threads", 1, most)
        if max_blocks is not None:
            max_blocks = integer(max_blocks, "max_blocks", 1)
        program = self._program = _program(name, indices, arguments, params, bodies, preamble)
        if not statements:
            raise IllegalArgumentException("a Kernel needs statements; give them after the device")
        tree = Tree(program, checked_statements(statements, "each argument after the device"))
        shapes = self._shapes = Shapes(tree, device, max_threads, max_blocks)
        self._fixed_block = len(shapes.fixed) == 3
        bound = max_threads if occupancy else shapes.ceiling
        generator = Generator(
            tree, shapes.fixed, math.prod(shapes.fixed.values()) if self._fixed_block else bound
        )
        self._source = str(generator.source)
        instances = [f"{name}<{each}>" for each in INSTANCES]
        try:
            self._module = CudaModule.compile(device, self._source + GENERATED, options, instances)
        except CompilationException as error:
            raise generator.source.blame(error) from None
        self._instances = [CudaKernel(self._module, each, strided=strided) for each in instances]
        self._counted = [node for node in tree.nodes if node.counter]
        self._types = self._check_types(generator)
        self._launches: Memo[_Launch] = Memo()
        # Segments that differ only in where they start share a plan.
        self._plans: Memo[_Plan] = Memo()

    @property
    def source(self) -> str:
        """The generated CUDA C++."""
        return self._source

    @property
    def module(self) -> CudaModule:
        """The compiled module: for `get_global` of the preamble's variables, and `unload`."""
        return self._module

    def grid(self, segments: Sequence[Any]) -> CudaGrid:
        """Return the `CudaGrid` that a launch over `segments` would have, and launch nothing.

        Raises:
            IllegalArgumentException: `launch` would refuse these segments.
        """
        _, blocks, threads = self._plan(self._segments(segments, None))
        return CudaGrid(blocks, threads)

    @untraced
    def launch(self, segments: Sequence[Any], /, *args: Any, stream: Any = None) -> None:
        """Queue the kernel. It does not wait, and no segment causes a compilation.

        Args:
            segments: A list with the values of each index: a `range` of any step, or a
                one-dimensional integer array on the device. An empty one skips the loops over it.
            *args: A value for each of the kernel's `arguments`, checked as by `CudaKernel.launch`.
                A `Parameters` is not taken.
            stream: A `CudaStream` or another library's stream. None means the current stream of the
                arrays' library, or else the default stream.

        Raises:
            IllegalArgumentException: An argument or a segment is of the wrong kind, there are too
                few or too many, or a segment is too long for a direct mapping or a counter's type.
            IllegalStateException: A buffer or the stream is closed, or the module is unloaded.
        """
        kinds = None
        if type(segments) is list or type(segments) is tuple:
            kinds, known = self._launches.find(tuple(segments))
            if known and known[4] == len(args):
                kernel, grid, blocks, threads, _, parts, arrays = known
                if arrays:
                    parts = with_arrays(parts, arrays, segments)
                try:
                    if stream is not None:
                        grid = CudaGrid(blocks, threads, 0, stream)
                    return kernel.launch(grid, *args, *parts)
                except REFUSALS:
                    pass

        check_stream(stream)
        described = self._segments(segments, stream)
        kernel, blocks, threads = self._plan(described)
        grid = CudaGrid(blocks, threads, 0, stream)
        name, signature = self._program.name, kernel.signature
        if len(args) != (count := len(signature) - 4 * len(described)):
            raise IllegalArgumentException(
                f"{name}({', '.join(map(str, signature[:count]))}) takes {count} "
                f"argument{'s' * (count != 1)} after the segments, got {len(args)}"
            )
        try:
            kernel.launch(grid, *args, *[part for each in described for part in each])
        except IllegalArgumentException as error:
            error.args = (str(error).replace(signature.name, name, 1),)
            raise
        parts = tuple(
            [part for each in described for part in (each.first, each.step, None, each.length)]
        )
        arrays = tuple([i for i, each in enumerate(described) if each.list is not None])
        grid = CudaGrid(blocks, threads)
        self._launches.keep(kinds, (kernel, grid, blocks, threads, count, parts, arrays))

    def _segments(self, given: Sequence[Any], stream: Any) -> list[Segment]:
        indices = self._program.indices
        if not isinstance(given, list | tuple) or len(given) != len(indices):
            raise refusal("segments", f"a list with one segment for each of {indices}", given)
        return [segment(*each, self._device, stream) for each in zip(given, indices, strict=True)]

    def _plan(self, segments: list[Segment]) -> _Plan:
        kind = max([each.kind for each in segments], default=0)
        key, plan = self._plans.find((), state=(kind, *[each.length for each in segments]))
        if plan:
            return plan
        lengths = {i: each.length for i, each in zip(self._program.indices, segments, strict=True)}
        self._check_counters(lengths)
        for kernel in self._instances[kind], self._instances[GENERAL]:
            grid, block = self._dimensions(kernel, lengths)
            if max(sum(lengths.values()), self._shapes.reach(grid, block)) <= _NARROW:
                break
        plan = _Plan(kernel, grid, block)
        self._plans.keep(key, plan)
        return plan

    def _dimensions(
        self, kernel: CudaKernel, lengths: Mapping[str, int]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        shapes, device = self._shapes, self._device
        if self._occupancy and not self._fixed_block:
            most = min(shapes.ceiling, kernel.get_attribute(kernel.ATTRIBUTE_MAX_THREADS_PER_BLOCK))
            block = shapes.block(lengths, kernel.suggest_block_size(), most)
        else:
            block = shapes.block(lengths)
        resident = None
        if self._occupancy:
            multiprocessors = device.get_attribute(device.ATTRIBUTE_MULTIPROCESSOR_COUNT)
            resident = kernel.max_active_blocks(block) * multiprocessors
        return shapes.grid(lengths, block, resident), block

    def _check_types(self, generator: Generator) -> dict[str, str]:
        """Return the compiler's word on the params' types. It would let numbers wrap silently."""
        if not generator.probed:
            return {}
        signature = CudaKernel(self._module, generator.probe).signature
        types = {name: str(each) for name, each in zip(generator.probed, signature, strict=True)}
        for name, kind in types.items():
            param = self._program.params[name]
            initial = param.initial if isinstance(param, Param) else None
            if isinstance(initial, int | float) and not _holds(kind, initial):
                raise IllegalArgumentException(
                    f"the {param.type} {name!r} cannot hold its initial value, {initial}; change "
                    "one of the two"
                )
        for node in self._counted:
            if not re.fullmatch(r"u?int\d+", types[str(node.counter)]):
                node.refuse(f"{node.counter!r} is a counter; give it an integer type")
        return types

    def _check_counters(self, lengths: Mapping[str, int]) -> None:
        for node in self._counted:
            kind, last = self._types[str(node.counter)], longest(node, lengths) - 1
            if not _holds(kind, last):
                node.refuse(f"the {kind} {node.counter!r} cannot count to {last}; use long long")

    def __repr__(self) -> str:
        return f"<Kernel {self._program.name} over {self._program.indices} on {self._device}>"


def _holds(kind: str, value: int | float) -> bool:
    if kind == "bool":
        return value in (0, 1)
    if re.fullmatch(r"u?int(8|16|32|64)", kind):
        return np.iinfo(kind).min <= value <= np.iinfo(kind).max and value == int(value)
    if re.fullmatch(r"float\d+", kind) and math.isfinite(value):
        with np.errstate(over="ignore"):
            return bool(np.isfinite(np.array(float(value), kind)))
    return True


def _program(
    name: str,
    indices: Sequence[str],
    arguments: str,
    params: Mapping[str, Param | LocalArray] | None,
    bodies: Sequence[str],
    preamble: str,
) -> Definition:
    for what, given in (("indices", indices), ("bodies", bodies)):
        if not isinstance(given, list | tuple):
            raise refusal(what, "a list or tuple of strings", given)
    if not isinstance(params, Mapping | None):
        raise refusal("params", "a dict from names to Param or LocalArray", params)
    params = dict(params or {})
    for key, param in params.items():
        if not isinstance(param, Param | LocalArray):
            raise refusal(f"params[{key!r}]", "a Param or a LocalArray", param)
    arguments = _code.phrase(arguments, "arguments", may_be_empty=True)
    variables = [_code.identifier(each, "the name of an index") for each in indices]
    variables += [_code.identifier(each, "the name of a param") for each in params]
    for variable in variables:
        if variables.count(variable) > 1 or variable in _code.names(arguments):
            raise IllegalArgumentException(
                f"{variable!r} stands twice among indices, arguments and params; rename one"
            )
    return Definition(
        _code.identifier(name, "the kernel's name"),
        tuple(indices),
        "" if arguments == "void" else arguments,
        params,
        tuple(_code.lines(body, f"bodies[{i}]") for i, body in enumerate(bodies)),
        _code.lines(preamble, "preamble"),
    )
