"""Compiles one of the files in `kernels/` for a call's types and operators."""

from __future__ import annotations

import functools
import re
import textwrap
from collections.abc import Mapping

from .. import CompilationException, CudaKernel, CudaModule
from .._common.cpp import GENERATED, kernel_files
from ._arrays import Kind
from ._names import name_suffix
from ._source import Operator, Value, operators_source
from ._tiling import Target, Tiling
from ._types import CppTypes, require_small

#: For the functions that return programs. What falls out is still in the disk cache.
remembered = functools.lru_cache(maxsize=256)

# NVRTC 13.0 takes a generic lambda for host code.
_OPTIONS = ["-default-device"]
_ASSERTIONS = {
    "would be truncated": (
        "gives a floating-point value for a result of an integer type; ask for the type that you "
        "mean with dtype="
    ),
    "is no bool": "must give a bool, which is true if a goes before b",
}


class Program:
    """`arrays` and `constants` become the aliases and constants that the file's kernels use."""

    def __init__(
        self,
        target: Target,
        file: str,
        tiling: Tiling,
        operators: list[Operator],
        values: tuple[Value, ...],
        arrays: Mapping[str, Kind],
        constants: Mapping[str, int] | None = None,
        init_type: str = "int",
    ) -> None:
        self.threads, self.items, vector, resident, self.shared = tiling
        self.tile = self.threads * self.items
        for dtype, _ in arrays.values():
            require_small(dtype)
        types = CppTypes()
        functions, wrappers = operators_source(operators, values, types)
        suffix = name_suffix(operators, [dtype for dtype, _ in arrays.values()])
        lines = [
            *(f"#include <{header}>" for header in types.headers),
            '#include "operators.cuh"',
            *types.definitions,
            functions,
            "namespace algorithms {",
            f"constexpr int THREADS = {self.threads}, ITEMS = {self.items}, VECTOR = {vector};",
            f"constexpr int RESIDENT = {resident};",
            *(
                f"constexpr {type(n).__name__} {name} = {int(n)};"
                for name, n in (constants or {}).items()
            ),
            *(
                f"using {name} = Array<{t.itemsize}, {align}>;"
                for name, (t, align) in arrays.items()
            ),
            f"using Init = {init_type};",
            wrappers,
            "}",
            f"#define NAMED(kernel) kernel##{suffix}",
            f'#include "{file}"',
            GENERATED,
        ]
        headers = kernel_files(__package__)
        try:
            module = CudaModule.compile(target.device, "\n".join(lines), _OPTIONS, headers=headers)
        except CompilationException as error:
            raise _blame(error, [each for each in operators if each.is_users]) from None
        self.kernels, self._device = _Kernels(module, suffix), target.device
        self._resident: dict[tuple[str, int], int] = {}

    def resident(self, kernel: str, shared: int) -> int:
        """Return how many blocks of a kernel the device runs at once."""
        if (kernel, shared) not in self._resident:
            each = self.kernels[kernel].max_active_blocks(self.threads, shared)
            processors = self._device.get_attribute(self._device.ATTRIBUTE_MULTIPROCESSOR_COUNT)
            self._resident[kernel, shared] = max(each, 1) * processors
        return self._resident[kernel, shared]


class _Kernels(dict[str, CudaKernel]):
    def __init__(self, module: CudaModule, suffix: str) -> None:
        self._module, self._suffix = module, suffix

    def __missing__(self, name: str) -> CudaKernel:
        kernel = self[name] = CudaKernel(self._module, f"algorithms::{name}{self._suffix}")
        return kernel


def _blame(error: CompilationException, operators: list[Operator]) -> CompilationException:
    """Put the operator that the first error points to, in full, ahead of it."""
    message = str(error)
    named = re.findall(r"(?m)^(\w+)\(\d+\): |at line \d+ of (\w+)$", message)
    files = [name for pair in named for name in pair]
    # A stray brace shows only later, in our own code.
    suspects = [each for each in operators if each.name in files or "generated" in files]
    problem = next((v for k, v in _ASSERTIONS.items() if f'failed with "{k}"' in message), None)
    lines = []
    for name, text, operands, *_ in suspects:
        listed = ", ".join(f"{operand}: {dtype}" for operand, dtype in operands.items() if operand)
        lines.append(f"{name}({listed}) {problem or 'does not compile'}:")
        lines.append(textwrap.indent(textwrap.dedent(text).strip("\n"), "    "))
    return CompilationException("\n".join(lines + [message] * (not problem)), log=error.log)
