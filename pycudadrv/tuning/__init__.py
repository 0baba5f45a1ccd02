"""Finds the fastest parameters of a kernel on a GPU, and remembers them for each device."""

from ._database import Database, Match
from ._entries import Entry, Key, TuningFileException
from ._results import Results, Trial, TuningException
from ._space import defines
from ._timing import Measurement, measure
from ._tuner import tune

__all__ = [
    "Database",
    "Entry",
    "Key",
    "Match",
    "Measurement",
    "Results",
    "Trial",
    "TuningException",
    "TuningFileException",
    "defines",
    "measure",
    "tune",
]
