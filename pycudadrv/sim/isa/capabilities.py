"""Which GPUs have which instructions, so that the simulator refuses what its GPU would."""

from __future__ import annotations

import functools
import re

from ..._backend.models import DEFAULT_CAPABILITY, MODELS, choosing
from ..._image.ptx_body import Instruction
from ..._image.ptx_operands import names_in
from ...errors import InvalidPtxCudaException
from ..memory.module import Module

_REAL = r"(add|sub|mul|fma|min|max|abs|neg)"
#: The least compute capability for the spellings that match. The first match counts.
_RULES = {
    100: (r".*\.f32x2\b", r"(ld|st)\..*\.(v8\..32|v4\..64)\b", r"redux\..*\.f32\b", "tcgen05"),
    90: (
        r".*[.:]cluster\b",
        r"(mapa|getctarank|elect|stmatrix|griddepcontrol|wgmma|setmaxnreg|tensormap|multimem)\b",
        r"(cp\.(reduce|async\.bulk)|st\.async|red\.async)\b",
        r"mbarrier\..*\b(try_wait|expect_tx|complete_tx)\b",
        r"fence\..*\b(async|tensormap|mbarrier_init)\b",
        r"(atom|red)\..*\b(b128|v[248]|bf16|bf16x2)\b",
        r"(add|sub|mul|set|setp|tanh|ex2)\..*\bbf16",
        r"(add|min|max)\..*\b[su]16x2\b",
        r"(min|max)\.(relu\.s32|s32\.relu)",
        r"fma\..*\boob\b",
        r"mma\..*\bm16n8k\d+\..*\bf64\b",
        r"cvt\.(.*\.)?(bf16\.(?!f32)[bfsu]\w+|(?!f32)[fsu]\d+\.bf16)$",
        r"cvt\.ftz\.f32\.bf16$",
        r"cvt\.(rn|rz)\..*\btf32\b",
    ),
    89: (r".*\.e(4m3|5m2)",),
    86: (r".*\.xorsign\b",),
    80: (
        r"(cp|mbarrier|redux|createpolicy|applypriority|discard)\b",
        r".*\.(bf16|tf32|L2::cache_hint|L2::256B)",
        r"(min|max)\..*\b(f16|f16x2|NaN)\b",
        r"(fma|cvt)\..*\brelu\b",
        r"cvt\..*\bf16x2\b",
        r"w?mma\..*\b(f64|and|m16n8k(16|32|64|128|256))\b",
    ),
}
_PATTERNS = {least: re.compile("|".join(rules)) for least, rules in _RULES.items()}
_CLUSTER_DIRECTIVES = {"explicitcluster", "reqnctapercluster", "maxclusterrank"}
_CLUSTER_REGISTER = re.compile(r"%(n?cluster|is_explicit_cluster)")


@functools.lru_cache(4096)
def least_capability(opcode: str, modifiers: tuple[str, ...]) -> int:
    spelling = ".".join((opcode, *modifiers))
    return next((least for least, rule in _PATTERNS.items() if rule.match(spelling)), 0)


def _needs(instruction: Instruction) -> int:
    if instruction.opcode == "mov" and any(
        map(_CLUSTER_REGISTER.match, names_in(instruction.operands))
    ):
        return 90
    return least_capability(instruction.opcode, instruction.modifiers)


def _lacking(what: str, least: int, capability: int, line: str = "") -> InvalidPtxCudaException:
    fitting = next((each for each in MODELS if each >= least), None)
    advice = f"use {choosing(fitting)}, or " if fitting else ""
    return InvalidPtxCudaException(
        f"{what}, and the simulator has compute capability {capability / 10}; {advice}"
        f"build it for sm_{capability}" + f":\n    {line}" * bool(line)
    )


def check(module: Module, capability: int) -> None:
    """Raise if a GPU of that capability would refuse the module."""
    target, suffix = module.outline.target, module.outline.target_suffix
    runs_here = {
        "a": target == capability,
        "f": target <= capability and target // 10 == capability // 10,
        # Who has chosen no GPU may bring the PTX of any, as far as its instructions are there.
        "": target <= capability or capability == DEFAULT_CAPABILITY,
    }
    if not runs_here.get(suffix, False):
        least = target if target in MODELS or not suffix else max(MODELS) + 1
        raise _lacking(f"its PTX targets sm_{target}{suffix}", least, capability)
    for name in module.entries if capability < 90 else ():
        if _CLUSTER_DIRECTIVES & module.defined[name].directives.keys():
            raise _lacking(f"{name} is declared with clusters", max(90, target), capability)
    newest = max(
        (each for body in module.bodies.values() for each in body), key=_needs, default=None
    )
    if newest and (least := _needs(newest)) > capability:
        what = f"{newest} at {module.place(newest)} needs compute capability {least / 10}"
        raise _lacking(what, max(least, target), capability, module.line(newest.line))
