"""The driver's calls that describe and launch kernels."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

from ..errors import CudaError
from .protocol import Shape
from .waiting import Waiting

# cuLaunchKernel's `extra` list (BUFFER_POINTER, address, BUFFER_SIZE, address, END), then the size.
_EXTRA = struct.Struct("6Q")
_ORDINARY = tuple(Shape._field_defaults.values())


def _sizes(layout: list[tuple[int, int]]) -> list[int]:
    return [size for _, size in layout]


class Kernels(Waiting):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._own_modules: dict[str, Any] = {}
        self._own_kernels: dict[str, int] = {}

    def _own(self, program: str, name: str) -> int:
        """Return a kernel of ptx.py. It is loaded on first use, and stays."""
        if name not in self._own_kernels:
            cu, action = self._cu, f"loading pycudadrv's kernel {name}"
            if program not in self._own_modules:
                self._own_modules[program] = self._call(
                    action, cu.cuModuleLoadData, program.encode()
                )
            module = self._own_modules[program]
            self._own_kernels[name] = int(
                self._call(action, cu.cuModuleGetFunction, module, name.encode())
            )
        return self._own_kernels[name]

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
        passed = self._passed(function, arguments, shape.cooperative and self.is_capturing(stream))
        cu, action = self._cu, "launching a kernel"
        grid, block, shared = shape[:3]
        if shape[3:] != _ORDINARY:
            self._call(
                action, cu.cuLaunchKernelEx, self._config(shape, stream), function, *passed[:2]
            )
        else:
            self._call(
                action, cu.cuLaunchKernel, function, *grid, *block, shared, stream, *passed[:2]
            )

    def _passed(self, function: int, arguments: bytes, one_by_one: bool) -> tuple[int, int, object]:
        """Return the driver's `kernelParams` and `extra`, and the memory that they point to.

        Driver 580 refuses a packed block for a cooperative launch in a graph.
        """
        if not arguments:
            return 0, 0, None
        if not one_by_one:
            memory = (ctypes.c_char * (_EXTRA.size + len(arguments)))()
            values = ctypes.addressof(memory) + _EXTRA.size
            memory.raw = _EXTRA.pack(1, values, 2, values - 8, 0, len(arguments)) + arguments
            return 0, values - _EXTRA.size, memory
        data, places, end = ctypes.create_string_buffer(arguments), list[int](), 0
        while end < len(arguments):
            read = self._cu.cuFuncGetParamInfo
            offset, size = self._call("reading a kernel's parameters", read, function, len(places))
            places.append(ctypes.addressof(data) + offset)
            end = offset + size
        pointers = (ctypes.c_uint64 * len(places))(*places)
        return ctypes.addressof(pointers), 0, (pointers, data)

    def _config(self, shape: Shape, stream: int) -> Any:
        cu, kinds, attributes = self._cu, self._cu.CUlaunchAttributeID, []
        if shape.cooperative:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = kinds.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
        if shape.cluster:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = kinds.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            extents = attribute.value.clusterDim
            extents.x, extents.y, extents.z = shape.cluster
        if shape.dependent:
            self._require_hopper("a dependent launch", "leave out dependent=True")
            self.native.overlaps = True
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = kinds.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
        if shape.priority is not None:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = kinds.CU_LAUNCH_ATTRIBUTE_PRIORITY
            attribute.value.priority = shape.priority
        if shape.window:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = kinds.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
            window = attribute.value.accessPolicyWindow
            window.base_ptr, window.num_bytes, window.hitRatio = shape.window
            window.hitProp = cu.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
            window.missProp = cu.CUaccessProperty.CU_ACCESS_PROPERTY_STREAMING
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = shape.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = shape.block
        config.sharedMemBytes, config.hStream = shape.shared, stream
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config
