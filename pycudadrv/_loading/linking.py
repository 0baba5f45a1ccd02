"""The inputs of a `CudaLinker`, and the way round a driver that cannot link them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._backend.protocol import Jit, JitOption
from .._compiler import link
from .._image import externals, objects
from .._image.files import File, read_parts
from .._image.image import Image, Linked
from .._image.sources import contents
from ..errors import (
    CudaException,
    IllegalArgumentException,
    NoBinaryForGpuCudaException,
    UnsupportedPtxVersionCudaException,
)

_HOST_FILES = {"OBJECT": objects.check_object, "LIBRARY": objects.check_library}
_OPTIONS = {JitOption.MAX_REGISTERS: "-maxrregcount={}", JitOption.OPTIMIZATION_LEVEL: "-O{}"}


class Input(NamedTuple):
    kind: str  # The name of a `CudaJitInputType`.
    image: Image

    @property
    def data(self) -> bytes:
        return self.image.data + b"\0" * (self.kind == "PTX")

    def named(self, label: str) -> Input:
        return Input(self.kind, replace(self.image, label=label))

    def is_too_new(self, error: CudaException) -> bool:
        """Return whether the driver refused this only because a later toolkit compiled it."""
        if isinstance(error, UnsupportedPtxVersionCudaException):
            return self.image.log is not None  # We did, so nvJitLink is as new.
        own = f"sm_{self.image.capability}"
        suits = any(each.rstrip("a") == own for each in self.image.architectures)
        return isinstance(error, NoBinaryForGpuCudaException) and suits


def of_source(source: Any, kind: str, capability: int) -> list[Input]:
    if kind in _HOST_FILES:
        label, data = contents(source)
        _HOST_FILES[kind](data, label)
        return [Input(kind, Image(label, data))]
    file = read_parts(source)
    for image in file.parts:
        found = {"archive": "LIBRARY", "host": "OBJECT", None: _kind(image)}[file.container]
        if found != kind:
            raise IllegalArgumentException(
                f"{image.label} is no {kind}; add it as CudaJitInputType.{found}"
            )
    return [Input(kind, image.for_device(capability)) for image in file.parts]


def of_module(file: File, kind: str | None, capability: int) -> list[Input]:
    """Return a module's code from before it was linked, in the form `kind` or else the best."""
    inputs = []
    for image in (each for part in file.parts for each in part.objects or (part,)):
        image = image.for_device(capability)
        is_final = image.own_cubin and not image.own_cubin.relocatable
        if image.own_cubin and image.own_text and (kind == "PTX" or (is_final and not kind)):
            image = image.as_ptx()
        elif is_final:
            raise IllegalArgumentException(
                f"the cubin of {image.label} is not relocatable; compile it with -rdc=true"
            )
        if kind not in (None, _kind(image)):
            raise IllegalArgumentException(f"{image.label} has no {kind}; call add(module)")
        inputs.append(Input(_kind(image), image))
    return inputs


def lacks_runtime(inputs: Sequence[Input]) -> bool:
    """Return whether they call the device runtime, and have no library that might hold it."""
    if any(each.kind in _HOST_FILES for each in inputs):
        return False
    return externals.needs_runtime(symbol for each in inputs for symbol in each.image.undefined)


def without_driver(inputs: Sequence[Input], capability: int, jit: Jit) -> bytes:
    start, label = time.perf_counter(), "the linker's inputs"
    given = [(i.image.label, i.kind.replace("FATBINARY", "FATBIN"), i.data) for i in inputs]
    given += [link.device_runtime()] if lacks_runtime(inputs) else []
    target = link.target([each.image for each in inputs], capability)
    options = [
        form.format(jit.settings[key]) for key, form in _OPTIONS.items() if key in jit.settings
    ]
    jit.error_log = ""
    try:
        cubin, jit.info_log = link.link_inputs(given, target, label, *options)
    except CudaException as error:
        jit.error_log = error.log
        raise
    finally:
        jit.wall_time = 1000 * (time.perf_counter() - start)
    return cubin


def with_types(cubin: bytes, inputs: Sequence[Input]) -> Linked:
    linked = Linked(cubin)
    linked.text = "".join(each.image.text or "" for each in inputs)
    linked.objects = tuple(each.image for each in inputs)
    linked.units = tuple(unit for each in inputs for unit in each.image.units)
    return linked


def _kind(image: Image) -> str:
    return "FATBINARY" if image.entries else "CUBIN" if image.own_cubin else "PTX"
