"""What `inspect` tells of a kernel's machine code without a GPU."""

from __future__ import annotations

import re
import subprocess
import tempfile
from typing import Any

from .._compiler import link, nvcc
from .._image import binary
from .._image.image import Image
from ..errors import GpuNotSupportedException, IllegalArgumentException

_SPILLS = (
    r"Function properties for '?([\w$]+)'?:?\n.*?(\d+) bytes spill stores, (\d+) bytes spill loads"
)
_SECTION = r"(?m)^\s*\.section\s+"


def describe(image: Image, target: str, *, sass: bool) -> dict[str, dict[str, Any]]:
    """Return more of each kernel's description. PTX is first compiled for `target`."""
    log, cubin = image.log or "", image.cubin_bytes
    if not image.has_machine_code:
        if not image.text:
            raise IllegalArgumentException(
                f"{image.label} has no PTX, and code for {', '.join(image.architectures)} alone; "
                "give one of those as --arch"
            )
        ptx = image.label, "PTX", image.text.encode("ascii", "replace") + b"\0"
        data, log = link.link_inputs([ptx], target, image.label, "-Xptxas=-v")
        cubin = memoryview(data)
    if not cubin:
        return {}
    spills = {symbol: (int(out), int(back)) for symbol, out, back in re.findall(_SPILLS, log)}
    listings = _disassembled(cubin) if sass else {}
    found: dict[str, dict[str, Any]] = {}
    built_for = binary.read_cubin(cubin, image.label).target
    for symbol, needs in binary.read_needs(cubin, image.label).items():
        # A cubin does not record spills, but they need a stack.
        stores, loads = spills.get(symbol, (0, 0) if needs.stack_bytes == 0 else (None, None))
        more = {"spill_store_bytes": stores, "spill_load_bytes": loads}
        found[symbol] = {"resources": {"target": built_for, **needs._asdict(), **more}}
        if sass:
            found[symbol]["sass"] = listings.get(symbol, [])
    return found


def summary(resources: dict[str, Any]) -> str:
    shown = {key: "unknown" if value is None else value for key, value in resources.items()}
    return (
        "{target}: registers {registers}; in bytes, shared {shared_bytes}, stack {stack_bytes}, "
        "spill stores {spill_store_bytes}, spill loads {spill_load_bytes}"
    ).format_map(shown)


def _disassembled(cubin: memoryview) -> dict[str, list[str]]:
    if not (program := nvcc.program("nvdisasm")):
        raise GpuNotSupportedException(
            "--sass needs nvdisasm, which was not found; install pycudadrv with its extra [sass]"
        )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [program, "--print-code", file.name]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise GpuNotSupportedException(
            f"{program} cannot read this code; install a release as new as its compiler. It says: "
            + done.stderr.strip()
        )
    listings = {}
    for section in re.split(_SECTION, done.stdout):
        if name := re.match(r"\.text\.([\w$]+)", section):
            code = re.findall(r"(?m)^\s*(/\*[0-9a-f]+\*/.*;|\.L_\w+:)", section)
            listings[name[1]] = [" ".join(line.split()) for line in code]
    return listings
