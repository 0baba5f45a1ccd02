"""Times work on a GPU, finds a kernel's fastest parameters, and remembers them for each device.

    print(measure(lambda: kernel.launch(grid, n, x, y)).median)

`measure` times any function that queues work. `autotune` finds a function's fastest keywords at its
first call. `tune` compiles, checks and times a kernel for many values of its macros, and `defines`
gives the options to compile the winner with. A `Database` keeps such parameters in a file, by
`Key`.

`measure` and `tune` wait for the device, and need a GPU: on the simulator they raise
`GpuNotSupportedException`. `autotune` and the database work anywhere. Times on the device are in
milliseconds, and the length of a search is in seconds. A parameter's value is a bool, an integer, a
float or a string.
"""

from ._autotune import Autotuned, autotune
from ._database import Database, Match
from ._entries import Entry, Key, TuningFileException
from ._results import Results, Trial, TuningException
from ._space import defines
from ._timing import Measurement, measure
from ._tuner import tune

__all__ = [
    "Autotuned",
    "Database",
    "Entry",
    "Key",
    "Match",
    "Measurement",
    "Results",
    "Trial",
    "TuningException",
    "TuningFileException",
    "autotune",
    "defines",
    "measure",
    "tune",
]
