"""What a search found, and its table."""

from __future__ import annotations

import collections
import dataclasses
from typing import Literal, NamedTuple

from .. import GpuException
from ._entries import Value

Status = Literal["ok", "wrong", "failed"]
Ending = Literal["complete", "budget", "interrupted"]
_ENDINGS = {
    "complete": "that is all of them",
    "budget": "the time budget ended the search",
    "interrupted": "the search was interrupted",
}


class TuningException(GpuException):
    """No candidate of a search is known to be right. The message has the first reasons."""


class Trial(NamedTuple):
    """One candidate of a search, and how it did.

    Attributes:
        parameters: Its value for each name.
        status: `"ok"`; `"wrong"`, for a wrong result; or `"failed"`, if it did not compile or
            launch.
        milliseconds: The time of one launch, or None unless it is `"ok"`.
        reason: The first wrong element, or the error's first line. It is empty if it is `"ok"`.
    """

    parameters: dict[str, Value]
    status: Status
    milliseconds: float | None = None
    reason: str = ""


@dataclasses.dataclass(frozen=True)
class Results:
    """What a search found. `best` is the winner, and printing it shows a ranked table.

    Attributes:
        trials: Each `Trial`: the right ones from the fastest down, and then the rejected ones.
        ending: `"complete"` if every candidate was tried, `"budget"` if the time ran out, or
            `"interrupted"` after Ctrl-C.
        seconds: How long the search took.
    """

    trials: tuple[Trial, ...]
    ending: Ending
    seconds: float

    @property
    def best(self) -> Trial:
        """The fastest right candidate. Raises `TuningException` if there is none."""
        if not self.trials or self.trials[0].status != "ok":
            raise TuningException(f"no candidate gave the right result:\n{self}")
        return self.trials[0]

    def table(self, rows: int | None = 10) -> str:
        """Return the ranked table, some rejections and the counts, as text.

        Args:
            rows: How many of the fastest to list, before the first three rejections. None lists
                every candidate and every rejection.
        """
        right = [trial for trial in self.trials if trial.status == "ok"]
        names, lines = list(self.trials[0].parameters if self.trials else ()), []
        if right:
            cells = [["rank", "ms", "x best", *names]]
            for rank, (parameters, _, time, _) in enumerate(right[:rows], 1):
                assert time and right[0].milliseconds
                figures = [str(rank), f"{time:.4f}", f"{time / right[0].milliseconds:.2f}"]
                cells.append([*figures, *(str(parameters[name]) for name in names)])
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
        for trial in self.trials[len(right) :][: None if rows is None else 3]:
            lines.append(f"{trial.status}: {spelled(trial.parameters)}: {trial.reason}")
        counts = collections.Counter(trial.status for trial in self.trials)
        tally = "".join(f", {count} {status}" for status, count in counts.items())
        summary = f"{len(self.trials)} tried in {self.seconds:.1f} s{tally}"
        return "\n".join([*lines, f"{summary}; {_ENDINGS[self.ending]}"])

    def __str__(self) -> str:
        return self.table()


def spelled(parameters: dict[str, Value]) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items())
