"""Guesses the names of a source's kernels from its text. The compiler has the last word."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

_COMMENT_OR_TEXT = r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?|'\\?.'"""
_DEFINE = r"(?m)^[^\S\n]*#[^\S\n]*define[^\S\n]+(\w+)(?:\(([\w\s,.]*)\))?(.*)"
_DIRECTIVE = r"(?m)^[^\S\n]*#.*"
_GROUP = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"
_MARKS = r"[{}]|\bnamespace\b([\w\s:]{0,999}+)\{|\b__global__\b"
_KERNEL = rf"(?:[\s\[\]]|\b(?:__\w+|alignas)\s*{_GROUP}|\w++(?!\s*\())*+(\w+)\s*\("
_LONGEST = 2000  # Of a kernel's head, and of a macro's arguments.
_DEEPEST = 16
_MOST_EXPANDED = 1 << 22


def kernels(texts: Sequence[str], options: Iterable[str]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each kernel's namespaces, where "" is an anonymous one, and its name."""
    codes = [re.sub(_COMMENT_OR_TEXT, " ", text) for text in texts]
    defined = [f"#define {o[2:].replace('=', ' ', 1)}" for o in options if o.startswith("-D")]
    found = (each for code in (*codes, *defined) for each in re.finditer(_DEFINE, code))
    pairs = [(each[1], (each[2], each[3])) for each in found if each[1] != "__global__"]
    # An #if may choose among a macro's definitions, so the first and the last are both tried.
    first, last = dict(reversed(pairs)), dict(pairs)
    for macros in map(_Macros, [first] if first == last else [first, last]):
        for code in codes:
            if re.search(macros.declaring, code):
                yield from _kernels_in(macros.declarations(re.sub(_DIRECTIVE, "", code)), macros)


def _kernels_in(code: str, macros: _Macros) -> Iterator[tuple[tuple[str, ...], str]]:
    scopes: list[tuple[str, ...]] = [()]
    for mark in re.finditer(_MARKS, code):
        if mark[0] == "}":
            del scopes[max(len(scopes) - 1, 1) :]
        elif mark[0] == "{":
            scopes.append(scopes[-1])
        elif mark[1] is not None:
            opened = [(part.split() or [""])[-1] for part in macros.expanded(mark[1]).split("::")]
            scopes.append((*scopes[-1], *opened)[:_DEEPEST])
        else:
            head = code[mark.end() : mark.end() + _LONGEST].partition("{")[0]
            if found := re.match(_KERNEL, macros.expanded(head)):
                yield scopes[-1], found[1]


class _Macros:
    """Enough of a preprocessor for macros that declare or name kernels. It ignores `#if`."""

    def __init__(self, definitions: dict[str, tuple[str | None, str]]) -> None:
        self._all = definitions  # The parameters and the body of each.
        self._room, names = _MOST_EXPANDED, {"__global__", "namespace"}
        used = {name: set(re.findall(r"\w+", body)) for name, (_, body) in self._all.items()}
        for _ in range(_DEEPEST):
            if not (more := {name for name, words in used.items() if words & names} - names):
                break
            names |= more
        #: The pattern of the words that may declare a kernel or open its namespace.
        self.declaring = rf"\b(?:{'|'.join(sorted(names - {'namespace'}))})\b"

    def declarations(self, code: str) -> str:
        return self.expanded(code, self.declaring)

    def expanded(self, code: str, words: str = r"\b\w+", active: tuple[str, ...] = ()) -> str:
        pieces, end = [], 0
        for word in re.finditer(words, code) if self._all and len(active) < _DEEPEST else ():
            name = word[0]
            if name not in self._all or name in active or word.start() < end or self._room < 0:
                continue
            (parameters, body), stop = self._all[name], word.end()
            if parameters is not None:
                if not (call := re.match(rf"\s*{_GROUP}", code[stop : stop + _LONGEST])):
                    continue
                body = self._applied(parameters, body, call[0].strip()[1:-1], active)
                stop += call.end()
            self._room -= len(body) + 1
            body = re.sub(r"\s*+##\s*", "", " ".join(body.split()))
            pieces += [code[end : word.start()], self.expanded(body, active=(*active, name))]
            end = stop
        return "".join([*pieces, code[end:]])

    def _applied(self, parameters: str, body: str, arguments: str, active: tuple[str, ...]) -> str:
        names = [name.strip().replace("...", "__VA_ARGS__") for name in parameters.split(",")]
        given = re.findall(rf"((?:[^,()]|{_GROUP})*+),", arguments + ",")
        given[len(names) - 1 :] = [",".join(given[len(names) - 1 :])]
        values = dict(zip(names, given, strict=False))

        def value(use: re.Match[str]) -> str:
            if use[2] not in values or self._room < 0:
                return use[0]
            self._room -= len(own := values[use[2]])
            is_pasted = use[1] or use[3]
            return (use[1] or "") + (own if is_pasted else self.expanded(own, active=(*active, "")))

        return re.sub(r"(##\s*+)?\b(\w++)(?=(\s*+##)?)", value, body)
