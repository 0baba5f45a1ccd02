"""`pycudadrv inspect FILE`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._image import ptx
from .._image.image import Image, read
from .._image.names import demangle
from .._launch import signature
from ..cuda import Cuda
from ..device import CudaDevice
from ..errors import (
    CudaException,
    GpuNotSupportedException,
    IllegalArgumentException,
    InvalidPtxCudaException,
)
from ..kernel import CudaKernel
from ..module import CudaModule

_ATTRIBUTES = {
    "max_threads_per_block": CudaKernel.ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    "num_regs": CudaKernel.ATTRIBUTE_NUM_REGS,
    "shared_size_bytes": CudaKernel.ATTRIBUTE_SHARED_SIZE_BYTES,
    "const_size_bytes": CudaKernel.ATTRIBUTE_CONST_SIZE_BYTES,
    "local_size_bytes": CudaKernel.ATTRIBUTE_LOCAL_SIZE_BYTES,
}


def report(file: str, ordinal: int | None) -> dict[str, Any]:
    if file == "-" and sys.stdin is None:
        raise IllegalArgumentException("standard input is closed; give a path instead of -")
    image = read(sys.stdin.buffer if file == "-" else Path(file))
    device = CudaDevice(ordinal or 0) if ordinal is not None or Cuda.get_device_count() else None
    if device:
        image = image.for_device(device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY))
    signatures, variables = _declarations(image)
    code = ptx.without_comments(image.text or "")
    version = re.search(r"\.version\s+([\d.]+)", code)
    result: dict[str, Any] = {
        "file": file,
        "format": "fatbin" if image.entries else "cubin" if image.cubin else "ptx",
        "targets": list(image.architectures) or re.findall(r"\.target\s+(\w+)", code)[:1],
        "ptx_version": version and version[1],
        "device": None,
        "note": None,
        "kernels": [_kernel(symbol, signatures[symbol]) for symbol in sorted(signatures)],
        "globals": [
            {"symbol": symbol, "name": demangle(symbol).name, "space": space, "size": size}
            for symbol, (space, size) in sorted(variables.items())
            if not symbol.startswith("$")  # The compiler's own, such as printf's formats.
        ],
    }
    if not image.text and not image.cubin:
        result["note"] = "it holds no PTX or cubin that can be read; link it, or build it again"
    elif not device:
        result["note"] = "attributes and occupancy need a GPU, and there is none"
    else:
        try:
            with CudaModule(device, image.data) as module:
                result["kernels"] = [_loaded(module, symbol) for symbol in module.function_names]
            result["device"] = device.get_name()
        except (CudaException, GpuNotSupportedException) as error:
            cause = " ".join(str(error).partition("\nThe compiler's log")[0].split())
            result["note"] = f"no attributes or occupancy: {cause}"
    return result


def lines(report: dict[str, Any]) -> Iterator[str]:
    kind = f"PTX {report['ptx_version']}" if report["format"] == "ptx" else report["format"]
    yield f"{report['file']}: {kind} for {', '.join(report['targets'])}"
    yield f"Loaded on {report['device']}" if report["device"] else f"Note: {report['note']}"
    yield from ("", f"Kernels: {len(report['kernels'])}")
    for kernel in report["kernels"]:
        yield f"  {kernel['signature']}"
        if kernel["symbol"] != kernel["name"]:
            yield f"    symbol {kernel['symbol']}"
        if attributes := kernel["attributes"]:
            yield "    " + ", ".join(f"{name} {value}" for name, value in attributes.items())
        if best := kernel["occupancy"]:
            yield (
                f"    occupancy {best['fraction']:.0%} with {best['active_blocks']} blocks of "
                f"{best['block_size']} threads on a multiprocessor"
            )
    yield from ("", f"Globals: {len(report['globals'])}")
    for each in report["globals"]:
        symbol = f", symbol {each['symbol']}" * (each["symbol"] != each["name"])
        yield f"  {each['name']}: {each['size']} bytes, {each['space']}{symbol}"


def _declarations(
    image: Image,
) -> tuple[dict[str, signature.KernelSignature], dict[str, tuple[str, int]]]:
    """Return each kernel's signature, and each variable's space and size, without a device."""
    try:
        outline = ptx.parse(image.text or "")
        if image.text and not outline.target:
            raise InvalidPtxCudaException("its PTX has no .target; it may be truncated")
    except InvalidPtxCudaException as error:
        if not image.cubin:
            raise InvalidPtxCudaException(f"{image.label}: {error}") from None
        outline = ptx.Module()
    if cubin := image.cubin:
        layouts = {symbol: cubin.parameter_layout(symbol) for symbol in cubin.kernels}
        variables = cubin.variables
    else:
        entries = [f for f in outline.functions.values() if f.is_entry and f.body is not None]
        layouts = {entry.name: ptx.lay_out(entry.parameters) for entry in entries}
        variables = {
            v.name: (v.space, v.size)
            for v in outline.variables.values()
            if v.space in ("global", "const") and ptx.type_bits(v.type) and not v.extern
        }
    signatures = {
        symbol: signature.infer(symbol, layout, outline.functions.get(symbol))
        for symbol, layout in layouts.items()
    }
    return signatures, variables


def _kernel(symbol: str, known: signature.KernelSignature) -> dict[str, Any]:
    return {
        "symbol": symbol,
        "name": known.name,
        "signature": str(known),
        "parameters": [{"offset": p.offset, "size": p.size, "type": p.type} for p in known],
        "attributes": None,
        "occupancy": None,
    }


def _loaded(module: CudaModule, symbol: str) -> dict[str, Any]:
    kernel = CudaKernel(module, symbol)
    attributes = {name: kernel.get_attribute(number) for name, number in _ATTRIBUTES.items()}
    if module.device.is_simulated:  # Only machine code has registers.
        del attributes["num_regs"]
    block = kernel.suggest_block_size()
    occupancy = {
        "block_size": block,
        "active_blocks": kernel.max_active_blocks(block),
        "fraction": kernel.occupancy(block),
    }
    return _kernel(symbol, kernel.signature) | {"attributes": attributes, "occupancy": occupancy}
