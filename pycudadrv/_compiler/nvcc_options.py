"""Keeps options away from the shell in which nvcc runs its sub-commands.

The shell would expand `$X` and the like, and how nvcc quotes differs from option to option. So only
plain text goes on nvcc's command line. Macros and paths with other characters go in response files
(`@file`), which the host compiler reads by itself, and any other such option is refused.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator

from ..errors import IllegalArgumentException

#: nvcc would add these before and after its options. We do that, so that the same rules hold.
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
#: nvcc pastes these into its sub-commands as they are.
PASTED_VARIABLES = ("NVCC_CCBIN", "INCLUDES", "SYSTEM_INCLUDES", "CUDAFE_FLAGS", "PTXAS_FLAGS")

# Patterns are left for `re` to compile, because a hit in the cache needs none of them.
_NOT_PLAIN = r"[^\w./+=,:@%-]"
_EXPANDED = r"[$`*?;~\[]"
_LONG_NAMES = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--options-file": "-optf",
    "--compiler-bindir": "-ccbin",
    "--generate-code": "-gencode",
    "--gpu-code": "-code",
    "--compiler-options": "-Xcompiler",
    "--ptxas-options": "-Xptxas",
    "--linker-options": "-Xlinker",
    "--nvlink-options": "-Xnvlink",
}
_WITH_VALUE = rf"(?s)({'|'.join([*_LONG_NAMES, *_LONG_NAMES.values()])})(?:=|\s*)(.*)"
_MACRO = r"[A-Za-z_]\w*(?:=[\w.+-]*)?"


class Options:
    """`respond` writes words to a response file, and returns the argument that stands for them."""

    def __init__(self, given: list[str], respond: Callable[[Iterable[str]], str]) -> None:
        #: For nvcc's command line.
        self.arguments: list[str] = []
        #: Those of `-I`, in order. They are not among the arguments.
        self.folders: list[str] = []
        #: The files and programs that the options name, other than headers.
        self.files: list[str] = []
        #: Every option's value, as it was given.
        self.values: list[str] = []
        self._respond = respond
        for name in PASTED_VARIABLES:
            if found := re.search(_EXPANDED, os.environ.get(name, "")):
                raise _refusal(f"the variable {name}", found[0], "change or unset it")
        if host := os.environ.get("NVCC_CCBIN"):
            self._add_host_compiler(host)
        before, after = (_words(os.environ.get(name, ""), name) for name in FLAG_VARIABLES)
        for name, value in self._parsed([*before, *given, *after], ()):
            self.values.append(value)
            self._add(name, value)

    def _parsed(self, words: list[str], open_files: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """Yield each option's short name and value, or "" and the whole of any other option."""
        rest = iter(words)
        for word in rest:
            if not (found := re.fullmatch(_WITH_VALUE, word)):
                yield "", word
                continue
            name, value = _LONG_NAMES.get(found[1], found[1]), found[2] or next(rest, "")
            if not value:
                raise IllegalArgumentException(f"the option {word!r} has no value; give it one")
            if name != "-optf":
                yield name, value
                continue
            for path in value.split(","):
                if path in open_files:
                    raise IllegalArgumentException(f"{path!r} names itself as an options file")
                self.files.append(path)
                yield from self._parsed(_words(_text_of(path), repr(path)), (*open_files, path))

    def _add_host_compiler(self, name: str) -> None:
        """That is a program, or the directory of gcc."""
        self.files.append(shutil.which(name) or os.path.join(name, "gcc"))

    def _add(self, name: str, value: str) -> None:
        shown = f"the option {f'{name} {value}'.lstrip()!r}"
        if name in ("-D", "-U", "-I", "-isystem", "-include"):
            if name in ("-D", "-U") and re.fullmatch(rf"{_MACRO}(?:,{_MACRO})+", value):
                raise IllegalArgumentException(
                    f"{shown} is several macros to nvcc, and one to other compilers; give each an "
                    "option of its own, or put a space after a comma that is part of the value"
                )
            if name == "-I":
                self.folders.append(value)
            else:  # To nvcc a comma would end the value.
                is_plain = not re.search(f"{_NOT_PLAIN}|,", value)
                self.arguments += [name, value if is_plain else self._respond([value])]
            return
        # nvcc takes a list of architectures apart by itself.
        checked = re.sub(r'[\[\]"\\]', "", value) if name in ("-gencode", "-code") else value
        if found := re.search(_NOT_PLAIN, checked):
            advice = (
                "give one option to a string, macros by -D, and headers by -I, -isystem or "
                "-include, which take any text; reach another path by a link with a plain name"
            )
            raise _refusal(shown, found[0], advice)
        self.arguments += [name, value] if name else [value]
        if name == "-ccbin":
            self._add_host_compiler(value)
        self.files += re.findall(r"(?:^@|,@|-specs=)([^,]+)", value)


def require_plain_folder(folder: str) -> None:
    if found := re.search(f"{_NOT_PLAIN}|,", folder):
        what = f"the temporary directory {os.path.dirname(folder)!r}"
        raise _refusal(what, found[0], "start Python with TMPDIR set to another")


def quoted(words: Iterable[str]) -> str:
    """Return the text of a response file."""
    return " ".join('"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"' for word in words)


def _refusal(what: str, character: str, advice: str) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"{what} holds {character!r}, which would not survive the shell that nvcc runs; {advice}"
    )


def _words(text: str, what: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise IllegalArgumentException(f"cannot split {what} into options: {error}") from None


def _text_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError as error:
        raise IllegalArgumentException(
            f"cannot read the options file {path!r}: {error.strerror}; correct or remove it"
        ) from None
