"""The committed outputs of a GPU: an xz file of one JSON line, then every case's bytes."""

import functools
import hashlib
import json
import lzma
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "recordings"
ADVICE = "run `python tests/differential/record.py` on a GPU and commit the result"


def fingerprint(*arrays):
    """Ties a recording to the inputs that it was made from."""
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:6]


def save(path, origin, outputs):
    """`outputs` maps each case's name to its fingerprint and bytes."""
    index = {
        "origin": origin,
        "names": list(outputs),
        "fingerprints": [mark for mark, _ in outputs.values()],
        "sizes": [len(data) for _, data in outputs.values()],
    }
    parts = [json.dumps(index).encode(), b"\n", *(data for _, data in outputs.values())]
    path.write_bytes(lzma.compress(b"".join(parts), preset=9 | lzma.PRESET_EXTREME))


@functools.cache
def load(path):
    """Return what `save` was given."""
    line, _, data = lzma.decompress(path.read_bytes()).partition(b"\n")
    index, outputs, start = json.loads(line), {}, 0
    for name, mark, size in zip(index["names"], index["fingerprints"], index["sizes"], strict=True):
        outputs[name] = mark, data[start : start + size]
        start += size
    return index["origin"], outputs


def recorded(case, folder=FOLDER):
    """The bytes that the GPU produced for `case`."""
    path = folder / f"{case.suite}.xz"
    outputs = load(path)[1] if path.exists() else {}
    if case.name not in outputs:
        pytest.fail(f"{path.name} has no recording of {case.name}; {ADVICE}", pytrace=False)
    mark, data = outputs[case.name]
    if mark != case.fingerprint():
        pytest.fail(f"{case.name} was recorded with other inputs; {ADVICE}", pytrace=False)
    return data
