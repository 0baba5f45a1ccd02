"""What a tuning file holds, and its JSON."""

from __future__ import annotations

import collections
import dataclasses
import json
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .. import CudaDevice, GpuException, IllegalArgumentException
from .._checks import instance, integer, refusal, shown

Value = bool | int | float | str
FORMAT, VERSION = "pycudadrv tuning", 1
MOST_BYTES = 16 << 20


class TuningFileException(GpuException):
    """A tuning file cannot be read or written. It has been left as it was."""


@dataclasses.dataclass(frozen=True)
class Key:
    """What was tuned, and on which device. `Key.of` asks a device for its part.

    A lookup must match all but `architecture` and `device` exactly.

    Args:
        operation: Your name for what was tuned, such as `"transpose"`.
        architecture: The device's compute capability, such as 90 for 9.0.
        device: The device's name, as `CudaDevice.get_name` gives it.
        dtype: The name of the elements' type, such as `"float32"`, or empty.
        transposition: Any string that tells variants apart, such as `"NT"`.
        size_class: Any string that tells sizes apart, such as `"large"`.

    Raises:
        IllegalArgumentException: `architecture` is negative, or another field is not a string.
    """

    operation: str
    architecture: int
    device: str
    dtype: str = ""
    transposition: str = ""
    size_class: str = ""

    def __post_init__(self) -> None:
        for name in ("operation", "device", "dtype", "transposition", "size_class"):
            instance(getattr(self, name), str, name)
        object.__setattr__(self, "architecture", integer(self.architecture, "architecture", 0))

    @classmethod
    def of(
        cls,
        device: CudaDevice,
        operation: str,
        dtype: DTypeLike | None = None,
        transposition: str = "",
        size_class: str = "",
    ) -> Key:
        """Return the key of an operation on a device.

        Args:
            device: The `CudaDevice` whose name and compute capability the key gets.
            operation: Your name for what was tuned.
            dtype: Anything that `np.dtype` takes, or None if the operation has no dtype.
            transposition: Any string that tells variants apart.
            size_class: Any string that tells sizes apart.

        Raises:
            IllegalArgumentException: NumPy does not know `dtype`.
        """
        name = instance(device, CudaDevice, "device").get_name()
        try:
            element = "" if dtype is None else np.dtype(dtype).name
        except (TypeError, ValueError):
            raise refusal("dtype", "a NumPy dtype", dtype) from None
        capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
        return cls(operation, capability, name, element, transposition, size_class)

    def __str__(self) -> str:
        what = filter(None, (self.operation, self.dtype, self.transposition, self.size_class))
        return f"{' '.join(what)} on {self.device} (sm_{self.architecture})"


class Entry(NamedTuple):
    """One record of a `Database`.

    Attributes:
        key: What was tuned, and on which device.
        parameters: The best value for each name.
        milliseconds: Their time, or None if none was stored.
    """

    key: Key
    parameters: dict[str, Value]
    milliseconds: float | None


_KEY = [field.name for field in dataclasses.fields(Key)]


def value_of(given: object, what: str) -> Value:
    """Return a parameter's value as the plain type that JSON keeps."""
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if isinstance(given, numbers.Integral) and int(given).bit_length() <= 64:
        return int(given)
    if isinstance(given, float | np.floating) and math.isfinite(given):
        return float(given)
    if isinstance(given, str):
        return given
    raise refusal(what, "a bool, a string, a 64-bit integer or a finite float", given)


def parameters_of(given: object, what: str = "parameters") -> dict[str, Value]:
    if not isinstance(given, Mapping):
        raise refusal(what, 'a mapping, such as {"BLOCK": 128}', given)
    return {
        instance(name, str, "a parameter's name"): value_of(value, f"{what}[{name!r}]")
        for name, value in given.items()
    }


def entry_of(key: object, parameters: object, milliseconds: object) -> Entry:
    time = None if milliseconds is None else value_of(milliseconds, "milliseconds")
    if isinstance(time, bool | str) or (time is not None and time < 0):
        raise refusal("milliseconds", "a time or nothing", milliseconds)
    return Entry(instance(key, Key, "key"), parameters_of(parameters), time)


class Contents:
    """A file's entries. Fields that this release does not know are kept for when it is written."""

    def __init__(self, data: bytes, name: str) -> None:
        self._document: dict[str, Any] = {"format": FORMAT, "version": VERSION, "entries": []}
        self._records: dict[Key, dict[str, Any]] = {}
        self.entries: dict[Key, Entry] = {}
        try:
            if len(data) > MOST_BYTES:
                raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
            if data.strip():  # An empty file, as mktemp makes, has nothing to lose.
                self._document = json.loads(data, object_pairs_hook=_object)
            self._read(name)
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise TuningFileException(
                f"the tuning file {name} is damaged: {cause}; repair it, or move it away"
            ) from None

    def _read(self, name: str) -> None:
        document = self._document
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'it lacks "format": "{FORMAT}"')
        version = integer(document.get("version"), '"version"', 1)
        if version > VERSION:
            raise TuningFileException(
                f"the tuning file {name} has version {shown(version)}, and this release reads up "
                f"to {VERSION}; upgrade pycudadrv, or name another in PYCUDADRV_TUNING_FILE"
            )
        for number, record in enumerate(instance(document.get("entries"), list, '"entries"'), 1):
            try:
                fields = instance(record, dict, "it")
                if absent := [field for field in (*_KEY, "parameters") if field not in fields]:
                    raise IllegalArgumentException(f'it lacks "{absent[0]}"')
                key = Key(*(fields[field] for field in _KEY))
                entry = entry_of(key, fields["parameters"], fields.get("milliseconds"))
            except IllegalArgumentException as error:
                raise ValueError(f"in entry {number}, {error}") from None
            if key in self.entries:
                raise ValueError(f"entry {number} is the second for {key}")
            self.entries[key], self._records[key] = entry, record

    def with_entry(self, entry: Entry) -> bytes:
        """Return the file with this entry in it. Each takes one line, which suits diff and grep."""
        fields = vars(entry.key) | {"parameters": entry.parameters}
        fields |= {"milliseconds": entry.milliseconds}
        records = self._records | {entry.key: self._records.get(entry.key, {}) | fields}
        head = json.dumps({k: v for k, v in self._document.items() if k != "entries"})
        lines = ",\n".join(map(json.dumps, records.values()))
        return f'{head[:-1]}, "entries": [\n{lines}\n]}}\n'.encode()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((twice, _),) = collections.Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has {shown(twice)} twice")
    return fields
