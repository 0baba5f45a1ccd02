"""The backend protocol on the CUDA driver, through cuda-python."""

from __future__ import annotations

from .blocks import Blocks
from .calls import c_string
from .graphs import Graphs
from .memory import MemoryCalls
from .modules import Modules
from .protocol import Backend
from .streams import Streams
from .textures import Textures


class DriverBackend(MemoryCalls, Modules, Blocks, Streams, Graphs, Textures):
    """A GPU. The base classes hold the calls on its memory, code and streams."""

    runs_cubins = releases_block = True
    finds_hazards = takes_views = False
    host_memory = None
    spare_bytes = 32 << 20

    def let_go(self, holder: object, attribute: str) -> None:
        if self.alive:
            self._unchecked(setattr, holder, attribute, None)  # For its relaxed mode.
        else:
            setattr(holder, attribute, None)

    def name(self) -> str:
        text: bytes = self._describe("reading the name", self._cu.cuDeviceGetName, 256)
        return c_string(text)

    def attribute(self, attribute: int) -> int:
        cu = self._cu
        member = self._member(cu.CUdevice_attribute, attribute)
        action = f"reading attribute {attribute}, which the driver may be too old for,"
        return int(self._describe(action, cu.cuDeviceGetAttribute, member))

    def limit(self, limit: int) -> int:
        cu = self._cu
        return int(self._call("reading a limit", cu.cuCtxGetLimit, cu.CUlimit(limit)))

    def set_limit(self, limit: int, value: int) -> None:
        cu = self._cu
        self._call(f"setting a limit to {value}", cu.cuCtxSetLimit, cu.CUlimit(limit), value)

    def cache_config(self) -> int:
        return int(self._call("reading the cache preference", self._cu.cuCtxGetCacheConfig))

    def set_cache_config(self, config: int) -> None:
        cu = self._cu
        self._call("setting the cache preference", cu.cuCtxSetCacheConfig, cu.CUfunc_cache(config))

    def shared_mem_config(self) -> int:
        return int(self._call("reading the bank size", self._cu.cuCtxGetSharedMemConfig))

    def set_shared_mem_config(self, config: int) -> None:
        cu = self._cu
        self._call("setting the bank size", cu.cuCtxSetSharedMemConfig, cu.CUsharedconfig(config))

    def stream_priority_range(self) -> tuple[int, int]:
        least, greatest = self._call("reading priorities", self._cu.cuCtxGetStreamPriorityRange)
        return least, greatest

    def can_access_peer(self, peer: Backend) -> bool:
        if not isinstance(peer, DriverBackend) or peer is self:
            return False
        ask = self._cu.cuDeviceCanAccessPeer
        return bool(peer._describe("asking about peer access", ask, self._device))

    def set_peer_access(self, peer: Backend, enabled: bool) -> None:
        assert isinstance(peer, DriverBackend)
        cu, action = self._cu, f"peer access to device {peer._ordinal}"
        if enabled:
            self._call(f"enabling {action}", cu.cuCtxEnablePeerAccess, peer._context(), 0)
        else:
            self._call(f"disabling {action}", cu.cuCtxDisablePeerAccess, peer._context())
