"""The driver's calls that describe and launch kernels."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

from ..errors import CudaError
from .calls import Calls
from .protocol import Shape

# cuLaunchKernel's `extra` list (BUFFER_POINTER, address, BUFFER_SIZE, address, END), then the size.
_EXTRA = struct.Struct("6Q")


def _sizes(layout: list[tuple[int, int]]) -> list[int]:
    return [size for _, size in layout]


class Kernels(Calls):
    def function_attribute(self, function: int, attribute: int) -> int:
        cu = self._cu
        member = self._member(cu.CUfunction_attribute, attribute)
        action = f"reading kernel attribute {attribute}, which the driver may be too old for,"
        return int(self._call(action, cu.cuFuncGetAttribute, member, function))

    def set_function_attribute(self, function: int, attribute: int, value: int) -> None:
        cu = self._cu
        member = self._member(cu.CUfunction_attribute, attribute)
        action = f"setting kernel attribute {attribute} to {value}"
        self._call(action, cu.cuFuncSetAttribute, function, member, value)

    def set_function_cache_config(self, function: int, config: int) -> None:
        cu, action = self._cu, "setting a kernel's cache preference"
        self._call(action, cu.cuFuncSetCacheConfig, function, cu.CUfunc_cache(config))

    def set_function_shared_mem_config(self, function: int, config: int) -> None:
        cu, action = self._cu, "setting a kernel's bank size"
        self._call(action, cu.cuFuncSetSharedMemConfig, function, cu.CUsharedconfig(config))

    def parameter_layout(self, function: int, sizes: list[int] | None) -> list[tuple[int, int]]:
        # Drivers up to 13.0 have no cuFuncGetParamCount. Asking until one is refused works, but
        # compute-sanitizer reports the refusal, so that is only for when `sizes` do not fit.
        layout: list[tuple[int, int]] = []
        while not (sizes is not None and len(layout) == len(sizes) and _sizes(layout) == sizes):
            result = self._unchecked(self._cu.cuFuncGetParamInfo, function, len(layout))
            if result[0] == CudaError.InvalidValue:
                break
            layout.append(self._check("reading a kernel's parameters", result))
        return layout

    def active_blocks(self, function: int, threads: int, shared: int) -> int:
        count = self._cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self._call("computing occupancy", count, function, threads, shared))

    def active_clusters(self, function: int, shape: Shape) -> int:
        count = self._cu.cuOccupancyMaxActiveClusters
        return int(self._call("computing occupancy", count, function, self._config(shape, 0)))

    def best_block_size(self, function: int, shared: int) -> int:
        find = self._cu.cuOccupancyMaxPotentialBlockSize
        return int(self._call("computing occupancy", find, function, 0, shared, 0)[1])

    def launch(
        self, function: int, shape: Shape, arguments: bytes, stream: int, views: object = ()
    ) -> None:
        extra = 0
        if arguments:
            memory = (ctypes.c_char * (_EXTRA.size + len(arguments)))()
            extra = ctypes.addressof(memory)
            values = extra + _EXTRA.size
            memory.raw = _EXTRA.pack(1, values, 2, values - 8, 0, len(arguments)) + arguments
        cu, action = self._cu, "launching a kernel"
        grid, block, shared, cooperative, cluster = shape
        if cooperative or cluster:
            self._call(action, cu.cuLaunchKernelEx, self._config(shape, stream), function, 0, extra)
        else:
            self._call(action, cu.cuLaunchKernel, function, *grid, *block, shared, stream, 0, extra)

    def _config(self, shape: Shape, stream: int) -> Any:
        cu, attributes = self._cu, []
        if shape.cooperative:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
        if shape.cluster:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            extents = attribute.value.clusterDim
            extents.x, extents.y, extents.z = shape.cluster
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = shape.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = shape.block
        config.sharedMemBytes, config.hStream = shape.shared, stream
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config
