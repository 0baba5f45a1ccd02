"""`Database`: the user's entries over the shipped ones, and the order in which they are tried."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Literal, NamedTuple

from .. import GpuWarning, IllegalArgumentException
from .._common.arguments import instance, refusal
from ._entries import (
    MOST_BYTES,
    Contents,
    Entry,
    Key,
    TuningFileException,
    Value,
    entry_of,
    parameters_of,
)

Level = Literal["device", "architecture", "nearest architecture", "default"]
Origin = Literal["user", "shipped"]
_LEVELS: tuple[Level, ...] = ("device", "architecture", "nearest architecture")
_LOCK_SECONDS = 30
_last_store = object()


class Match(NamedTuple):
    """What a lookup chose. `key` is the entry's own, and None for the default."""

    parameters: dict[str, Value]
    level: Level
    origin: Origin | None
    key: Key | None

    def __str__(self) -> str:
        if self.key is None:
            return "the default, as no entry fits"
        return f"the {self.origin} entry for {self.key}, matched by {self.level}"


class Database:
    """The file at `path` and the shipped entries. Each call reads the file again.

    The default is $PYCUDADRV_TUNING_FILE, or else ~/.config/pycudadrv/tuning.json.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None:
            folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
            path = os.environ.get("PYCUDADRV_TUNING_FILE") or f"{folder}/pycudadrv/tuning.json"
        if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
            raise refusal("path", "the name of a file", path)
        self._path = Path(os.path.expanduser(os.fsdecode(path))).absolute()

    @property
    def path(self) -> Path:
        return self._path

    @staticmethod
    def revision() -> Hashable:
        """Return a cache key that changes when this process stores, or names another file."""
        return _last_store, os.environ.get("PYCUDADRV_TUNING_FILE")

    def entries(self) -> list[Entry]:
        """Return the user's entries. Raises `TuningFileException`."""
        return list(self._read().entries.values())

    def lookup(
        self,
        key: Key,
        default: Mapping[str, Value],
        check: Callable[[dict[str, Value]], object] | None = None,
    ) -> Match:
        """Return the best entry for `key` that `check` passes, or else `default`.

        `check` refuses parameters by raising `ValueError`. A file that cannot be read, and a
        refused entry of the user's for this very key, are passed over with a `GpuWarning`.
        """
        key, fallback = instance(key, Key, "key"), parameters_of(default, "default")
        if check is not None and not callable(check):
            raise refusal("check", "a function", check)
        try:
            own = self.entries()
        except TuningFileException as error:
            warnings.warn(f"{error}. Until then it is ignored", GpuWarning, stacklevel=2)
            own = []
        sources: dict[Origin, list[Entry]] = {"user": own, "shipped": _shipped()}
        matches = [
            Match(dict(entry.parameters), _LEVELS[_distance(entry.key, key)[0]], origin, entry.key)
            for origin, entries in sources.items()
            for entry in entries
            if _task(entry.key) == _task(key)
        ]
        # The sort is stable, so the user's come first among equals.
        for match in sorted(matches, key=lambda match: _distance(match.key or key, key)):
            try:
                if check:
                    check(dict(match.parameters))
                return match
            except ValueError as error:
                if (match.origin, match.level) == ("user", "device"):
                    problem = f"the entry for {key} in {self._path} is ignored: {error}"
                    warnings.warn(problem, GpuWarning, stacklevel=2)
        return Match(fallback, "default", None, None)

    def store(
        self, key: Key, parameters: Mapping[str, Value], milliseconds: float | None = None
    ) -> None:
        """Add the entry for `key`, or replace it. Raises `TuningFileException`."""
        global _last_store
        entry = entry_of(key, parameters, milliseconds)
        with self._locked() as target:
            data = self._read().with_entry(entry)
            if len(data) > MOST_BYTES:
                raise IllegalArgumentException(f"{self._path} would be too large; start another")
            _replace(target, data)
        _last_store = object()

    def require_writable(self) -> None:
        """Raise now the `TuningFileException` that `store` would, before time goes into tuning."""
        with self._locked():
            self._read()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[Path]:
        import filelock  # It imports asyncio, which a lookup has no need to wait for.

        try:
            target = Path(os.path.realpath(self._path))  # A symbolic link stays one.
            if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
                raise OSError("it is not a writable file")
            target.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{target}.lock", _LOCK_SECONDS):
                yield target
        except OSError as error:
            raise self._failure("write", error) from error

    def _read(self) -> Contents:
        try:
            with self._path.open("rb") as file:
                data = file.read(MOST_BYTES + 1)
        except FileNotFoundError:
            data = b""
        except OSError as error:
            raise self._failure("read", error) from error
        return Contents(data, str(self._path))

    def _failure(self, action: str, error: OSError) -> TuningFileException:
        return TuningFileException(
            f"cannot {action} the tuning file {self._path}: {error.strerror or error}; mend that, "
            "or name another in PYCUDADRV_TUNING_FILE"
        )

    def __repr__(self) -> str:
        return f"Database({str(self._path)!r})"


def _task(key: Key) -> tuple[str, ...]:
    return key.operation, key.dtype, key.transposition, key.size_class


def _distance(found: Key, wanted: Key) -> tuple[int, int, int]:
    """Of two architectures equally near, the older is the safer."""
    gap = found.architecture - wanted.architecture
    return 2 if gap else int(found.device != wanted.device), abs(gap), gap


@functools.cache
def _shipped() -> list[Entry]:
    data = (resources.files(__package__) / "shipped.json").read_bytes()
    return list(Contents(data, "of the package").entries.values())


def _replace(target: Path, data: bytes) -> None:
    """Readers see the old file or the new, even after a power cut. The caller holds the lock."""
    draft = target.with_name(f"{target.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
