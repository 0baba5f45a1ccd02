"""A loaded module: its parsed functions, and its variables with their initial values."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..._compiler.cache import kept_ending
from ..._image import places, ptx
from ..._image.names import demangle
from ..._image.ptx_body import Instruction, parse_body
from ..._image.ptx_constants import masked
from ..._image.ptx_operands import Group, Name, Number, Operand, names_in, parse_operands
from ...errors import GpuNotSupportedException, InvalidPtxCudaException
from ..ir.datatypes import BITS, INTEGERS, literal, raw_dtype
from .limits import MAX_CONSTANT
from .regions import FUNCTION_BASE, GlobalMemory, Region
from .texels import Reference

_WHOLE_NUMBERS = re.compile(r"\{(?:\s*+(?:0|[1-9]\d{0,17}+)\s*+(?:,|(?=\})))++(?<!,)\}", re.ASCII)
_REFERENCE_KINDS = {"texref": "texture", "surfref": "surface"}


def _flattened(values: Sequence[Operand], dims: tuple[int, ...]) -> Iterator[Name | Number]:
    """Yield an initialiser's values. As in ptxas, and unlike in C, a short row is not padded."""
    if len(values) > (dims[0] if dims else 1):
        raise ValueError("there are too many values")
    for value in values:
        if isinstance(value, Group):
            yield from _flattened(value.items, dims[1:])
        else:
            yield value


def _table(variable: ptx.Variable) -> bytes:
    """Read a plain list of whole numbers, which may be very long, at once. Else return nothing."""
    text, is_plain = variable.initializer or "", len(variable.dims) == variable.vector == 1
    if not (
        is_plain
        and variable.type in (*BITS, *INTEGERS, "b8", "u8", "s8")
        and _WHOLE_NUMBERS.fullmatch(text)
    ):
        return b""
    return np.fromstring(text[1:-1], np.int64, sep=",").astype(raw_dtype(variable.type)).tobytes()


class Module:
    """Checks only the syntax. What the instructions mean is left until a kernel is launched."""

    def __init__(
        self,
        text: str,
        memory: GlobalMemory,
        most_registers: int = 0,
        texts: Mapping[str, str] = {},
    ) -> None:
        self.text, self._lines, self._memory = text, text.split("\n"), memory
        #: The sources that it was compiled from, as in `Image`.
        self.most_registers, self.texts = most_registers, texts

        self.outline = outline = ptx.parse(text)
        self.defined = defined = {
            f.name: f for f in outline.functions.values() if f.body is not None
        }
        self.bodies = {name: list(parse_body(function)) for name, function in defined.items()}
        self.entries = [name for name, function in defined.items() if function.is_entry]
        if defined and outline.address_size != 64:
            raise GpuNotSupportedException(
                "the PTX has 32-bit addresses; declare .address_size 64, or build it with -m64"
            )
        self.function_addresses = {
            name: FUNCTION_BASE + 16 * index for index, name in enumerate(outline.functions)
        }
        #: The functions that a call through a pointer may reach.
        self.pointed_to = {
            name
            for body in self.bodies.values()
            for instruction in body
            if instruction.opcode in ("mov", "st", "selp")
            for name in names_in(instruction.operands)
            if name in defined
        }
        #: The functions that use alloca.
        self.allocating = {
            name for name, body in self.bodies.items() if any(i.opcode == "alloca" for i in body)
        }
        self.references = {
            name: Reference(name, _REFERENCE_KINDS[variable.type])
            for name, variable in outline.variables.items()
            if variable.type in _REFERENCE_KINDS
        }
        #: By the `id` of the declaration, since names in functions may repeat.
        self.regions: dict[int, Region] = {}
        self._strings: dict[str, Region] = {}
        try:
            self._place_variables()
        except BaseException:
            self.unload()
            raise

    def body(self, function: str) -> list[Instruction]:
        return self.bodies[function]

    def unload(self) -> None:
        for region in (*self.regions.values(), *self._strings.values()):
            self._memory.free(region.base)

    def string(self, text: str) -> int:
        """Return the address of a text that lasts as long as the module."""
        if text not in self._strings:
            data = np.frombuffer(text.encode() + b"\0", np.uint8)
            region = self._strings[text] = self._memory.allocate(len(data), "the string", "const")
            region.overwrite(region.base, len(data))[:] = data
        return self._strings[text].base

    def reference_with(self, handle: int) -> Reference | None:
        return next((each for each in self.references.values() if each.handle == handle), None)

    def line(self, number: int) -> str:
        return " ".join(self._lines[number - 1].split())[:200]

    def source(self, instruction: Instruction) -> str:
        return places.source_of(instruction, self.outline.files)

    @functools.cached_property
    def _users_files(self) -> dict[int, str]:
        """A text gets its given name back, in place of a path in some folder or in the cache."""
        given = sorted((name for name in self.texts if name[0] != "/"), key=len, reverse=True)

        def named(path: str) -> str:
            found = (name for name in given if path.endswith((f"/{name}", kept_ending(name))))
            return path if path in self.texts else next(found, path)

        files = self.outline.files
        return {at: named(path) for at, path in files.items() if not places.TOOLKIT.match(path)}

    def users_lines(self, instruction: Instruction) -> list[tuple[str, int]]:
        """Return its file and line, and those that it was inlined at, without the toolkit's."""
        files = self._users_files
        return [(files[file], line) for file, line in instruction.source if line and file in files]

    def place(self, instruction: Instruction | None) -> str:
        """Return its line in the source, or else in the PTX."""
        line = instruction.line if instruction else 0
        return (instruction and self.source(instruction)) or f"PTX line {line}"

    def declared_in(self, function: str) -> list[ptx.Variable]:
        scopes = dict.fromkeys(instruction.scope for instruction in self.bodies[function])
        around = dict.fromkeys(outer for scope in scopes for outer in scope.chain())
        return [variable for scope in around for variable in scope.variables.values()]

    def _place_variables(self) -> None:
        inner = [variable for name in self.bodies for variable in self.declared_in(name)]
        initial = []
        for variable in (*self.outline.variables.values(), *inner):
            has_storage = ptx.type_bits(variable.type) and not variable.extern
            if variable.space in ("global", "const") and has_storage:
                label = f"the variable {demangle(variable.name)}"
                region = self._memory.allocate(variable.size, label, variable.space)
                region.data = np.zeros(len(region.data), np.uint8)  # Untouched until it is used.
                region.written, self.regions[id(variable)] = None, region
                initial.append(variable)
        self.constant_bytes = sum(r.size for r in self.regions.values() if r.space == "const")
        if self.constant_bytes > MAX_CONSTANT:
            raise InvalidPtxCudaException(
                f"it has {self.constant_bytes} bytes of constant memory, and the device allows "
                f"{MAX_CONSTANT}; move some to global memory"
            )
        for variable in initial:  # Only now, because they may point to one another.
            try:
                data = _table(variable) or self._initial_bytes(variable)
                if len(data) > variable.size:
                    raise ValueError("the values do not fit")
            except ValueError as error:
                problem = f"cannot initialise {variable.name}: {error}"
                raise ptx.syntax_error(variable.line, problem) from None
            self.regions[id(variable)].data[: len(data)] = np.frombuffer(data, np.uint8)

    def _initial_bytes(self, variable: ptx.Variable) -> bytes:
        values = parse_operands(variable.initializer or "", variable.line)
        dims = variable.dims + (variable.vector,) * (variable.vector > 1)
        numbers = map(self._number, _flattened(values, (1, *dims)))
        return b"".join(literal(number, variable.type) for number in numbers)

    def _number(self, value: Name | Number) -> Number:
        if isinstance(value, Number):
            return value
        return Number(masked(self._address(value.name) + value.offset, value.mask or -1))

    def _address(self, name: str) -> int:
        if name in self.function_addresses:
            self.pointed_to.update({name} & self.defined.keys())
            return self.function_addresses[name]
        if id(self.outline.variables.get(name)) not in self.regions:
            raise ValueError(f"{name} is no function, and no global or constant variable")
        return self.regions[id(self.outline.variables[name])].base
