"""Asks the compiler for kernels' parameter types, which PTX and a C symbol do not keep.

A question is a name expression over `describe.cuh`, and its answer is the mangled name. The
kernels' names are guessed from the text, so that one compilation usually gives code and answers.
A wrong guess has no answer, and a kernel that was missed is asked about afterwards.
"""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._image import described, names
from . import guesses
from .request import Request, line_directive

MARK = "__pycudadrv"

_ANSWER = "&::__pycudadrv::__answer<{}>"
_READ = "decltype(::__pycudadrv::__reader<{}>::__read({}))"
# Types that a mangled name tells all about.
_BUILT_IN = (
    r"(?:[\s*]|\b(?:const|volatile|restrict|signed|unsigned|void|bool|__half2?|__nv_\w+|dim3"
    r"|(?:u?(?:char|short|int|long|longlong)|float|double)[1-4]?)\b)*"
)


class Question(NamedTuple):
    expression: str
    #: What it is about: a kernel's C++ name, one of `names=`, or a symbol.
    subject: str
    declarations: str = ""


def appendix(questions: Collection[Question]) -> str:
    """Return what must follow the source."""
    if not questions:
        return ""
    own = (question.declarations for question in questions)
    return "".join(["\n\n", line_directive(MARK), _definitions(), *own])


def guessed(request: Request, texts: Sequence[str]) -> list[Question]:
    found = dict.fromkeys(guesses.kernels(texts, request.options))
    questions = [_in_scope(at, scope, name) for at, (scope, name) in enumerate(found)]
    return questions + [_asked(f"n{at}", (), name, name) for at, name in enumerate(request.names)]


def about(symbols: Collection[str], scopes: Mapping[str, tuple[str, ...]]) -> list[Question]:
    """Return a question for each kernel. `scopes` has the namespaces of some C symbols."""
    spelled = {symbol: names.demangle(symbol) for symbol in symbols}
    questions = []
    for at, (symbol, (name, parameters)) in enumerate(spelled.items()):
        if parameters is None:
            questions.append(_in_scope(at, scopes.get(symbol, ()), name)._replace(subject=symbol))
        elif not re.search("['{]", str(spelled[symbol])):  # A lambda's type has no spelling.
            listed = ", ".join(parameters)
            # In a template, `T::type` is mangled as written, and cannot be named from outside.
            by_name = "<" in name and re.search("::|decltype", listed)
            kind = _READ.format("int", f"::{name}") if by_name else f"::{MARK}::__kernel<{listed}>"
            questions.append(Question(_ANSWER.format(kind), symbol))
    return questions


def is_open(symbol: str) -> bool:
    """Return whether the compiler knows more of this kernel's parameters than its symbol says."""
    parameters = names.demangle(symbol).parameters
    return parameters is None or not all(re.fullmatch(_BUILT_IN, each) for each in parameters)


def answers(
    questions: Iterable[Question], lowered: Mapping[str, str], kernels: Collection[str]
) -> dict[str, str]:
    """Return the answer for each of `kernels` that has one."""
    by_name = collections.defaultdict(list)
    for symbol in kernels if questions else ():
        by_name[names.demangle(symbol).name].append(symbol)
    found = collections.defaultdict(set)
    for expression, subject, _ in questions:
        if described.is_answer(answer := lowered.get(expression, "")):
            subject = lowered.get(subject, subject)
            bare = subject.rpartition("::")[2]  # A C symbol says nothing of its namespace.
            symbols = [subject] if subject in kernels else by_name.get(subject, [bare])
            if len(symbols) == 1 and symbols[0] in kernels:
                found[symbols[0]].add(answer)
    return {symbol: said.pop() for symbol, said in found.items() if len(said) == 1}


def conflicts(symbols: Iterable[str]) -> str:
    """Return declarations that a compiler refuses with the full name of each C symbol."""
    lines = (f'extern "C" __device__ int ({symbol})(struct {MARK}_other);\n' for symbol in symbols)
    return "".join(["\n\n", line_directive(MARK), *lines])


def scopes_in(log: str) -> dict[str, tuple[str, ...]]:
    found = (name.split("::") for name in re.findall(r'incompatible with previous "([\w:]+)"', log))
    return {name: tuple(scope) for *scope, name in found if scope}


@functools.cache
def _definitions() -> str:
    return Path(__file__).with_name("describe.cuh").read_text()


def _in_scope(at: int, scope: tuple[str, ...], name: str) -> Question:
    subject = "::".join([*filter(None, scope), name])
    asked = _asked(str(at), scope, f"({name})", subject)
    # Without this other function, a name that is not declared would be an error.
    absent = f"namespace {MARK}_absent {{ __device__ int ({name})(::{MARK}::__none); }}\n"
    return asked._replace(declarations=absent + asked.declarations)


def _asked(label: str, scope: tuple[str, ...], kernel: str, subject: str) -> Question:
    home = [*scope, f"{MARK}_{label}"]
    declarations = (
        "".join(f"namespace {name} {{ " for name in home) + f"using namespace ::{MARK}_absent;\n"
        f"template <class __t> __device__ auto __ask(int) -> {_READ.format('__t', kernel)};\n"
        f"template <class> __device__ void __ask(...); {'}' * len(home)}\n"
    )
    path = "::".join(filter(None, home))
    return Question(_ANSWER.format(f"decltype(::{path}::__ask<int>(0))"), subject, declarations)
