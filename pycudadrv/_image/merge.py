"""Links PTX as text: for the simulator to run, and to show a linked module's types."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..errors import InvalidSourceCudaException
from . import externals, ptx
from .names import demangle

_NAME = re.compile(rf"{ptx.STRING}|{ptx.NAME}")
_FILE_NUMBER = re.compile(r"(\.file|\.loc|inlined_at)(\s+)(\d+)")
_FILE = re.compile(rf"\.file\s+\d+\s+{ptx.STRING}")
_INLINED_NAMES = re.compile(r"\.section\s+\.debug_str\s*\{[^}]*\}")
_HEADER = re.compile(r"\.version\s+([\d.]+)\s+\.target\s+(\w+)")
_STRENGTH = {".extern": 0, ".weak": 1, ".common": 1}
_STRONG = 2

_Symbol = ptx.Function | ptx.Variable


def merge(units: Sequence[tuple[str, str]]) -> str:
    """Join each `(label, text)`. A symbol that none of them defines is left undefined."""
    codes = [ptx.without_comments(text) for _, text in units]
    chosen: dict[str, tuple[int, str, _Symbol, str]] = {}
    endings = []
    for (label, _), code in zip(units, _kept_apart(codes), strict=True):
        for name, symbol in _symbols(ptx.parse(code)).items():
            strength = _strength(symbol)
            held, holder, *_ = chosen.get(name, (-1, ""))
            if strength == held == _STRONG:
                raise InvalidSourceCudaException(
                    f"{demangle(name)} is defined in both {holder} and {label}; remove one, or "
                    "make it static or inline"
                )
            if strength > held:
                chosen.pop(name, None)  # An initial value must follow the variables that it names.
                chosen[name] = strength, label, symbol, code[slice(*symbol.span)].strip()
        endings += _FILE.findall(code) + _INLINED_NAMES.findall(code)
    prototypes, variables, bodies = [], dict[str, None](), []
    for _, _, symbol, text in chosen.values():
        text = f"{symbol.linkage} {text}".lstrip()
        if isinstance(symbol, ptx.Variable):
            variables[text] = None  # One declaration may name several.
        else:
            head = text.partition("{")[0].rstrip()
            if symbol.is_entry:  # The assembler takes its directives only with its body.
                head = head[: head.rfind(")") + 1] or head
            prototypes.append(head + ";")
            bodies += [text] * (symbol.body is not None)
    headers = [found.groups() for code in codes if (found := _HEADER.search(code))]
    version, target = max(headers, key=lambda each: [*map(int, re.findall(r"\d+", "-".join(each)))])
    header = f".version {version}\n.target {target}\n.address_size 64"
    return "\n\n".join([header, *prototypes, *variables, *bodies, *endings]) + "\n"


def require_defined(text: str, label: str) -> None:
    if missing := externals.unresolved(externals.in_ptx(ptx.parse(text))):
        raise InvalidSourceCudaException(
            f"cannot link {label}: nothing defines {externals.listing(missing)}; add the source "
            "that does"
        )


def _symbols(module: ptx.Module) -> dict[str, _Symbol]:
    return {**module.variables, **module.functions}


def _strength(symbol: _Symbol) -> int:
    declared = isinstance(symbol, ptx.Function) and symbol.body is None
    return 0 if declared else _STRENGTH.get(symbol.linkage, _STRONG)


def _kept_apart(codes: list[str]) -> list[str]:
    """Rename what is private to one unit where another has that name, and renumber the files."""
    modules = [ptx.parse(code) for code in codes]
    everything = [_symbols(module) for module in modules]
    taken = {name for symbols in everything for name, each in symbols.items() if each.linkage}
    results, files = [], 0
    for at, (code, module, symbols) in enumerate(zip(codes, modules, everything, strict=True)):
        private = {name for name, each in symbols.items() if not each.linkage}
        private |= set(re.findall(r"\$L__info_string\d+", code))
        names = {name: f"{name}${at}" for name in private & taken}
        taken |= private
        # An alias gives way to the function that it stands for.
        code = re.sub(r"\.alias\b[^;]*;", "", code)
        aliases = {name: f.name for name, f in module.functions.items() if f.name != name}
        names |= {alias: names.get(name, name) for alias, name in aliases.items()}
        results.append(_renumbered(_renamed(code, names), files))
        files += max(module.files, default=0)
    return results


def _renamed(code: str, names: dict[str, str]) -> str:
    return _NAME.sub(lambda word: names.get(word[0], word[0]), code) if names else code


def _renumbered(code: str, first: int) -> str:
    return _FILE_NUMBER.sub(lambda use: f"{use[1]}{use[2]}{int(use[3]) + first}", code)
