"""The text of a generated kernel, which remembers whose each line is."""

from __future__ import annotations

import contextlib
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator

from .. import CompilationException

_PLACE = re.compile(r"^source\.cu\((\d+)\)", re.MULTILINE)


class SourceWriter:
    """`theirs` is all the users' text, none of whose words a generated name may hide."""

    def __init__(self, theirs: Iterable[str]) -> None:
        self._lines: list[str] = []
        self._origins: dict[int, str] = {}
        self._taken = [set(re.findall(r"\w+", " ".join(theirs)))]  # One set for each open scope.

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    def fresh(self, stem: str) -> str:
        """Return a name that is free until the current scope ends."""
        name, number = stem, 1
        while any(name in scope for scope in self._taken):
            number += 1
            name = f"{stem}{number}"
        self._taken[-1].add(name)
        return name

    def add(self, text: str, origin: str | None = None) -> None:
        for line in text.split("\n"):
            self._append(self._indent + line if line else "", origin)

    def quote(self, text: str, origin: str) -> None:
        """Add the lines of a body or of the preamble."""
        # White space is part of a raw string, and of a line that a backslash continues.
        literal = 'R"' in text or "\\\n" in text
        lines = (text if literal else textwrap.dedent(text)).rstrip().split("\n")
        for number, line in itertools.dropwhile(lambda each: not each[1], enumerate(lines, 1)):
            indent = "" if literal or not line else self._indent
            self._append(indent + line, f"{origin}, line {number}")

    @contextlib.contextmanager
    def scope(self, head: str, tail: str = "", origin: str | None = None) -> Iterator[None]:
        if head == "else":
            head = f"{self._lines.pop().strip()} else"
        self.add(f"{head} {{".lstrip(), origin)
        self._taken.append(set())
        yield
        self._taken.pop()
        self.add("}" + tail, origin)

    def blame(self, error: CompilationException) -> CompilationException:
        """Return the compiler's error, with the users' own text named in place of our lines."""

        def reworded(text: str) -> str:
            return _PLACE.sub(lambda place: self._origins.get(int(place[1]), place[0]), text)

        return CompilationException(reworded(str(error)), log=reworded(error.log))

    @property
    def _indent(self) -> str:
        return "    " * (len(self._taken) - 1)

    def _append(self, line: str, origin: str | None) -> None:
        self._lines.append(line)
        if origin:
            self._origins[len(self._lines)] = origin
