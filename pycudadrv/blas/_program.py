"""A compiled instance of the template, and its launches."""

from __future__ import annotations

import functools
from typing import Any

from .. import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule, CudaStream
from .._common.cpp import kernel_files
from ._layout import Form, Layout, most_slices
from ._parameters import GemmParameters

# NVRTC 13.0 takes a lambda for host code.
OPTIONS = ("-default-device",)
#: A long k is cut into slices until there are this many blocks for each multiprocessor.
_BLOCKS_WANTED = 4
_THREADS = 128


class _Program:
    def __init__(self, device: CudaDevice, form: Form, parameters: GemmParameters) -> None:
        self._device, self._dtype, self._layout = device, form.dtype, Layout(parameters, form)
        self._layout.check(device)
        source, headers = self._layout.source(), kernel_files(__package__)
        module = CudaModule.compile(device, source, OPTIONS, headers=headers)
        self._gemm, self._add_slices = CudaKernel(module, "gemm"), CudaKernel(module, "add_slices")
        self._wanted = _BLOCKS_WANTED * device.get_attribute(device.ATTRIBUTE_MULTIPROCESSOR_COUNT)

    def launch(
        self,
        m: int,
        n: int,
        k: int,
        alpha: float,
        a: CudaBuffer,
        b: CudaBuffer,
        beta: float,
        c: CudaBuffer,
        stream: Any,
    ) -> None:
        layout = self._layout
        most = min(self._wanted // layout.blocks(m, n), most_slices(m, n, k))
        if most < 2:
            grid = layout.grid(m, n, 1, stream)
            self._gemm.launch(grid, m, n, k, layout.span(k), alpha, a, b, beta, c)
            return
        span = layout.span(k, most)
        slices, pool = -(-k // span), stream or CudaStream.default(self._device)
        # Dropped, not closed: a graph that captures the call must keep it.
        parts = CudaBuffer.empty(self._device, slices * m * n, self._dtype, pool)
        self._gemm.launch(layout.grid(m, n, slices, stream), m, n, k, span, 1, a, b, 0, parts)
        grid = CudaGrid(-(-m * n // _THREADS), _THREADS, stream)
        self._add_slices.launch(grid, m * n, slices, alpha, parts, beta, c)


program = functools.lru_cache(maxsize=256)(_Program)
