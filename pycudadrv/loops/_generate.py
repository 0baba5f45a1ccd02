"""Writes a tree as one CUDA C++ kernel."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import resources

from ._mappings import BLOCK_AXES, THREAD_AXES, WARP
from ._roles import Roles
from ._source import SourceWriter
from ._statements import Hyperplane, If, InitLocalMem, Lambda, LocalArray, Loop, Param, Reduce
from ._tree import SCOPES, Tree, TreeNode
from ._windows import Loops, Scope, SegmentWindow

_MOST_SHARED = 48 << 10  # What a kernel may declare, on every device.


class Generator:
    """`source` has the kernel, a template with an instance for each kind of segments.

    It also has the empty kernel `probe`, whose signature tells the types of the params `probed`.
    """

    def __init__(self, tree: Tree, fixed: Mapping[str, int], most_threads: int | None) -> None:
        program = self._program = tree.program
        self._roles, self._fixed = Roles(tree), fixed
        theirs = [program.name, program.arguments, program.preamble, *program.bodies]
        theirs += [*program.indices, *program.params, *map(repr, program.params.values())]
        source = self.source = SourceWriter([*theirs, *(node.code for node in tree.nodes)])
        self._library, offset = source.fresh("loops"), source.fresh("Offset")
        self._loops, self.probe = Loops(source, offset, fixed), source.fresh("param_types")
        reduces = [node for node in tree.nodes if node.isa(Reduce)]
        self._flags = {
            name: source.fresh(f"has_{name}")
            for name in sorted({n.operands[0] for n in reduces if self._roles.tracked(n)})
        }

        source.add(f"namespace {self._library} {{")
        for file in ["segment.cuh", *["reduce.cuh"] * bool(reduces)]:
            source.add(resources.files(__package__).joinpath(file).read_text("utf-8").rstrip())
        source.add(f"}}  // namespace {self._library}\n")
        if program.preamble.strip():
            source.quote(program.preamble, "preamble")
            source.add("")
        self._kernel(tree, offset, most_threads)
        self.probed = {
            name: param.type
            for name, param in program.params.items()
            if isinstance(param, Param)
            if name in tree.counters or (isinstance(param.initial, int | float) and param.initial)
        }
        if self.probed:
            source.add("\n// Never launched: its signature tells what these types can hold.")
            source.add(
                f"__global__ void {self.probe}({', '.join(self.probed.values())}) {{}}", "params"
            )

    def _kernel(self, tree: Tree, offset: str, most_threads: int | None) -> None:
        source, program = self.source, self._program
        bounds = f"__launch_bounds__({most_threads}) " if most_threads else ""
        unit = source.fresh("unit_steps")
        source.add(f"template <class {offset}, bool {unit}>")
        source.add(f"__global__ void {bounds}{program.name}(")
        if program.arguments:
            source.add(f"    {program.arguments}{',' * bool(program.indices)}", "arguments")
        windows, segments = {}, []
        for index in program.indices:
            parts = "first", "step", "list", "length", "values"
            first, step, listed, length, values = (source.fresh(f"{index}_{p}") for p in parts)
            source.add(
                f"    {offset} {first}, {offset} {step}, const void* {listed}, {offset} {length}"
                + "," * (index != program.indices[-1])
            )
            windows[index] = SegmentWindow(values, length)
            segments.append(f"Segment<{offset}, {unit}> {values}{{{first}, {step}, {listed}}};")
        with source.scope(")"):
            for segment in segments:
                source.add(f"const {self._library}::{segment}")
            self._declare(tree)
            self._children(tree.roots, Scope(windows))

    def _declare(self, tree: Tree) -> None:
        # Shared arrays stand here, because the statements in a tile may be written out twice.
        used = {name for node in tree.nodes if node.isa(InitLocalMem) for name in node.operands}
        shared = []
        for name, param in self._program.params.items():
            if isinstance(param, Param) and name not in tree.counters:
                initial = "{}" if param.initial is None else f" = {_literal(param.initial)}"
                self.source.add(f"{param.type} {name}{initial};", f"params[{name!r}]")
            elif isinstance(param, LocalArray) and param.shared and name in used:
                self._array(name, param)
                shared.append(name)
        if shared:
            total = " + ".join(f"sizeof({name})" for name in shared)
            advice = "a block has 48 KiB for shared arrays; use smaller ones"
            self.source.add(f'static_assert({total} <= {_MOST_SHARED}, "{advice}");', "params")
        for flag in self._flags.values():
            self.source.add(f"bool {flag} = false;")

    def _array(self, name: str, array: LocalArray) -> None:
        assert isinstance(array.shape, tuple)
        extents = "".join(f"[{extent}]" for extent in array.shape)
        space = "__shared__ " * array.shared
        self.source.add(f"{space}{array.type} {name}{extents};", f"params[{name!r}]")

    def _children(self, nodes: list[TreeNode], place: Scope) -> None:
        for node in nodes:
            if node.isa(Lambda):
                self._body(node, place)
            elif node.scope and not node.isa(Reduce):
                self.source.add("__syncwarp();" if _of_warp(node.scope) else "__syncthreads();")
            elif place.active and not node.waits:
                with self.source.scope(f"if ({place.active})"):
                    self._statement(node, replace(place, active=None))
            else:
                # Its variables end with it, so that a sibling may bind the same index.
                with self.source.scope("") if len(nodes) > 1 else contextlib.nullcontext():
                    self._statement(node, place)

    def _statement(self, node: TreeNode, place: Scope) -> None:
        params = self._program.params
        self.source.add(f"// {node.head}")
        if node.isa(Loop):
            with self._loops.loop(node, place) as (inside, number):
                if name := node.counter:
                    declaration = f"const {params[name].type} {name} = {number};"
                    self.source.add(declaration, f"params[{name!r}]")
                self._by_fullness(node, inside)
        elif node.isa(Hyperplane):
            with self._loops.hyperplane(node, place) as inside:
                self._children(node.children, inside)
        elif node.isa(If):
            self._if(node, place)
        elif node.isa(Reduce):
            self._reduce(node, place)
        else:
            for name in node.operands:
                if isinstance(array := params[name], LocalArray) and not array.shared:
                    self._array(name, array)
            self._children(node.children, place)

    def _by_fullness(self, node: TreeNode, place: Scope) -> None:
        """Write the inside of an innermost Tile twice: full tiles need no tests, and unroll."""
        inside = [each for child in node.children for each in child.walk()]
        full = {
            index: window
            for index, window in place.windows.items()
            if window.most and isinstance(window.count, str) and not window.varies & node.waits
            if any(each.index == index for each in inside)
        }
        if not (node.size and full) or any(each.size for each in inside):
            self._children(node.children, place)
            return
        test = " && ".join(f"{window.count} == {window.most}" for window in full.values())
        with self.source.scope(f"if ({test})"):
            known = {i: replace(w, count=w.most or 0, varies=frozenset()) for i, w in full.items()}
            self._children(node.children, replace(place, windows={**place.windows, **known}))
        with self.source.scope("else"):
            self._children(node.children, place)

    def _body(self, node: TreeNode, place: Scope) -> None:
        with self._loops.only(self._takes_part(node, place), place, masked=False):
            # In a function, `return` ends the body alone, and `break` cannot leave our loops.
            with self.source.scope("[&]() -> void", "();", node.label):
                self.source.quote(node.code, node.label)
            for name in self._roles.feeds(node):
                self.source.add(f"{self._flags[name]} = true;")

    def _takes_part(self, node: TreeNode, place: Scope) -> list[str]:
        axes = [axis for axis in self._roles.once_along(node) if self._fixed.get(axis) != 1]
        return [*filter(None, [place.active]), *(f"{axis} == 0" for axis in axes)]

    def _if(self, node: TreeNode, place: Scope) -> None:
        test = f"({node.code})" if node.waits else node.code
        with self._loops.only([test], place, node.waits, node.head) as inside:
            # If one thread needs the barriers inside, all go along.
            vote = "__any_sync(~0u, {})" if _of_warp(node.waits) else "__syncthreads_or({})"
            with self._loops.only([vote.format(inside.active)] if node.waits else [], place, False):
                self._children(node.children, inside)

    def _reduce(self, node: TreeNode, place: Scope) -> None:
        source, name = self.source, node.operands[0]
        has = self._takes_part(node, place) + [self._flags.get(name, "")] * self._roles.tracked(
            node
        )
        result, value = source.fresh("reduced"), source.fresh("Value")
        function = f"{self._library}::reduce_{'warp' if _of_warp(node.scope) else 'block'}"
        source.add(f"using {value} = decltype({name});")
        source.add(
            f"const auto {result} = "
            f"{function}({place.active or 'true'}, {' && '.join(has) or 'true'}, {name},"
        )
        operands = f"const {value}& a, const {value}& b"
        source.add(f"    [&]({operands}) -> {value} {{ return {node.code}; }});", node.head)
        if name in self._flags:
            again = f"{result}.leads && {result}.any" if self._roles.feeds(node) else "false"
            source.add(f"{self._flags[name]} = {again};")
        tests = [f"{result}.leads"]
        # A block or warp without values has no part of a result to hand on.
        if alone := self._alone(node):
            tests.append(f"({result}.any || {alone})")
        if node.children:
            masked = any(child.waits for child in node.children)
            with self._loops.only(tests, Scope(place.windows), masked) as inside:
                self._children(node.children, inside)

    def _alone(self, node: TreeNode) -> str:
        """Return the test that no other block or warp shares in a Reduce, if one might."""
        tests = []
        for axis in self._roles.split_along(node):
            single = WARP if axis == THREAD_AXES[0] else 1
            if self._fixed.get(axis) != single:
                tests.append(
                    f"{'grid' if axis in BLOCK_AXES else 'block'}Dim{axis[-2:]} == {single}"
                )
        return " && ".join(tests)


def _of_warp(axes: Iterable[str]) -> bool:
    return axes == SCOPES["warp"]


def _literal(value: int | float | str) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return (
            "-" * (value < 0)
            + f"__int_as_float({0x7F800000 if math.isinf(value) else 0x7FC00000:#x})"
        )
    if isinstance(value, int) and abs(value) >= 1 << 63:
        return f"{value}ULL" if value > 0 else f"{value + 1} - 1"
    return str(value)
