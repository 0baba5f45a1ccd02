"""What a profile gives its user. This is plain data, and needs no simulator."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

#: A file, as the compiler names it, and a line in it.
Line = tuple[str, int]


@dataclass(frozen=True, repr=False, slots=True)
class ProfileCounts:
    """What ran in a launch, or on one line of it. Each count is an int.

    A request is one warp's access. Global and local memory serve it in sectors of 32 bytes, and
    shared memory in wavefronts, each of which takes one word from each bank. With `least_` in
    front, sectors and wavefronts are those that the best addresses would have needed.

    Attributes:
        instructions: PTX instructions, counted once for each warp that ran them.
        active_lanes: The same, counted for each thread.
        float64_instructions: Those of `instructions` that compute with or convert a `double`.
        nans: The NaNs that threads made from operands that were not NaN.
        global_load_requests, global_load_sectors, least_global_load_sectors: Loads.
        global_store_requests, global_store_sectors, least_global_store_sectors: Stores.
        global_atomic_requests, global_atomic_sectors, least_global_atomic_sectors: Atomics.
        local_load_requests, local_load_sectors, least_local_load_sectors: Loads.
        local_store_requests, local_store_sectors, least_local_store_sectors: Stores.
        shared_load_requests, shared_load_wavefronts, least_shared_load_wavefronts: Loads.
        shared_store_requests, shared_store_wavefronts, least_shared_store_wavefronts: Stores.
        shared_atomic_requests, shared_atomic_wavefronts, least_shared_atomic_wavefronts: Atomics.
    """

    instructions: int = 0
    active_lanes: int = 0
    float64_instructions: int = 0
    nans: int = 0
    global_load_requests: int = 0
    global_load_sectors: int = 0
    least_global_load_sectors: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    least_global_store_sectors: int = 0
    global_atomic_requests: int = 0
    global_atomic_sectors: int = 0
    least_global_atomic_sectors: int = 0
    local_load_requests: int = 0
    local_load_sectors: int = 0
    least_local_load_sectors: int = 0
    local_store_requests: int = 0
    local_store_sectors: int = 0
    least_local_store_sectors: int = 0
    shared_load_requests: int = 0
    shared_load_wavefronts: int = 0
    least_shared_load_wavefronts: int = 0
    shared_store_requests: int = 0
    shared_store_wavefronts: int = 0
    least_shared_store_wavefronts: int = 0
    shared_atomic_requests: int = 0
    shared_atomic_wavefronts: int = 0
    least_shared_atomic_wavefronts: int = 0

    @property
    def least_instructions(self) -> int:
        """The `instructions` that full warps would have needed."""
        return -(-self.active_lanes // 32)

    def __repr__(self) -> str:
        shown = (f"{name}={count}" for name in COUNTS if (count := getattr(self, name)))
        return f"ProfileCounts({', '.join(shown)})"


COUNTS = [each.name for each in fields(ProfileCounts)]


@dataclass(frozen=True, repr=False)
class ProfileFinding:
    """One cause of slowness, or of NaNs, summed over a kernel's launches.

    Attributes:
        kind: `"uncoalesced"`, `"bank conflict"`, `"divergence"`, `"float64"`, `"spills"`,
            `"occupancy"` or `"nan"`.
        kernel: The kernel's name.
        file: A file's absolute path, a name from `headers=`, `"source.cu"` for source that was
            given as text, or `"<ptx>"` where there is no line information.
        line: The line in that file, from 1.
        message: What happened, with its numbers.
        mend: What usually helps.
        numbers: Those numbers, by name.
    """

    kind: str
    kernel: str
    file: str
    line: int
    message: str
    mend: str
    numbers: Mapping[str, int] = field(hash=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.kind} in {self.kernel}: {self.message}; {self.mend}"

    def __repr__(self) -> str:
        return f"<{self}>"


class CountsByLine(dict[Line, ProfileCounts]):
    """A file may also be given as a path, or by its last name. A line that never ran has zeros."""

    def __missing__(self, key: object) -> ProfileCounts:
        files = sorted({file for file, _ in self})
        match key:
            case (str() | os.PathLike() as given, int(line)):
                name, path = os.fsdecode(given), os.path.realpath(given)
                found = [each for each in files if each == name or os.path.realpath(each) == path]
                found = found or [each for each in files if os.path.basename(each) == name]
                if len(found) == 1:
                    return self.get((found[0], line), ProfileCounts())
        raise KeyError(f"{key!r} is not a line; give (file, line), with a file among {files}")
