"""A compiled instance of the template, and its launches."""

from __future__ import annotations

import functools
from typing import Any

from .. import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule, CudaStream
from .._common.cpp import GENERATED, kernel_files
from ._layout import ADDERS, Form, Layout
from ._parameters import WARP, GemmParameters
from ._slicing import slicing

# NVRTC 13.0 takes a lambda for host code.
OPTIONS = ("-default-device",)
#: One thread adds up this many slices sooner than several would.
_FEW_SLICES = 16


class GemmProgram:
    def __init__(self, device: CudaDevice, form: Form, parameters: GemmParameters) -> None:
        self.device, self.dtype, self.layout = device, form.dtype, Layout(parameters, form)
        self.layout.check(device)
        self.threads, self.area = parameters.threads, parameters.tile[0] * parameters.tile[1]
        self.dependent = self.layout.is_dependent(device)
        source = self.layout.source(dependent=self.dependent) + GENERATED
        module = CudaModule.compile(device, source, OPTIONS, headers=kernel_files(__package__))
        self.gemm, self.add_slices = CudaKernel(module, "gemm"), CudaKernel(module, "add_slices")
        self.multiprocessors = device.get_attribute(device.ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.resident = max(self.gemm.max_active_blocks(self.threads, self.layout.shared), 1)


program = functools.lru_cache(maxsize=256)(GemmProgram)


class Plan:
    """The launches of a product of one shape, which is not empty."""

    def __init__(self, of: GemmProgram, m: int, n: int, k: int) -> None:
        self.dtype, self._program, self._shape = of.dtype, of, (m, n, k)
        layout, tiles = of.layout, of.layout.blocks(m, n)
        self._whole, slices = slicing(
            (m, n, k), tiles, of.area, of.dtype.itemsize, of.multiprocessors, of.resident
        )
        self._cut = tiles - self._whole
        self._all_k, self._span = layout.span(k), layout.span(k, slices)
        self._slices = -(-k // self._span) if self._cut else 0

    def launch(self, alpha: float, a: Any, b: Any, beta: float, c: Any, stream: Any) -> Any:
        """Return `c`, or a new buffer for None.

        Each launch is given every matrix, so that without a stream all go to the same one.
        """
        of, (m, n, k) = self._program, self._shape
        whole, cut, slices = self._whole, self._cut, self._slices
        if cut or c is None:
            pool = stream or CudaStream.for_arrays(of.device, a, b, c)
            if c is None:
                c = CudaBuffer.empty(of.device, (m, n), of.dtype, pool)
            # Dropped, not closed: a graph that captures the call must keep it.
            parts = cut and CudaBuffer(of.device, slices * cut * of.area * of.dtype.itemsize, pool)
        threads, shared, dependent = of.threads, of.layout.shared, of.dependent
        if whole:
            grid = CudaGrid(whole, threads, shared, stream, dependent=dependent)
            of.gemm.launch(grid, m, n, k, 0, self._all_k, alpha if k else 0, a, b, beta, c, None)
        if cut:
            grid = CudaGrid((cut, slices), threads, shared, stream, dependent=dependent)
            of.gemm.launch(grid, m, n, k, whole, self._span, 1, a, b, 0, c, parts)
            width = ADDERS if slices <= _FEW_SLICES else WARP
            blocks, block = (-(-of.area // width), cut), (width, ADDERS // width)
            grid = CudaGrid(blocks, block, 0, stream, dependent=dependent)
            of.add_slices.launch(grid, m, n, whole, slices, alpha, a, b, beta, c, parts)
        return c
