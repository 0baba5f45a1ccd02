"""Which NVRTC and headers this process would use.

Loading NVRTC to ask takes half as long as compiling a small kernel. So the answer is cached, under
a key made of all that steers the search.
"""

from __future__ import annotations

import ctypes
import os
import site

from . import nvrtc
from .cache import Cache
from .inputs import stamp
from .nvrtc import Toolchain

_VARIABLES = ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
_SYSTEM_PLACES = ("/etc/ld.so.cache", "/usr/local", "/usr/local/cuda")
_ENTRY = tuple[tuple[int, int], str, str | None, bool, list[str]]  # A `Toolchain`.
_searches = nvrtc.toolchain.cache_info


def recall(cache: Cache) -> Toolchain | None:
    """Return what another process found, if this one has not searched, and would find the same."""
    if _searches().currsize or not (entry := cache.get(_surroundings(), _ENTRY)):
        return None
    known = Toolchain(*entry[0])
    # A copy that is already loaded, by PyTorch for one, takes precedence over any search.
    if _is_loaded(known.version[0]) or stamp(known.library) != known.stamp:
        return None
    return known


def find(cache: Cache) -> Toolchain:
    """Load NVRTC, and remember for other processes where it was."""
    # Later on, the surroundings may no longer be those in which it was found.
    first = not _searches().currsize
    found = nvrtc.toolchain()
    if first and found.searched:
        cache.put(_surroundings(), found)
    return found


def _surroundings() -> object:
    settings = [os.environ.get(name, "") for name in _VARIABLES]
    folders = [*site.getsitepackages(), *_SYSTEM_PLACES]
    folders += [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    for setting in filter(None, settings):
        for folder in setting.split(os.pathsep):
            folders += [folder, os.path.join(folder, "lib"), os.path.join(folder, "include")]
    # Installing or removing something changes the time of the directory that holds it.
    return "toolchain", settings, [(folder, stamp(folder)) for folder in folders]


def _is_loaded(major: int) -> bool:
    if not hasattr(os, "RTLD_NOLOAD"):  # There is no telling, so the search is made.
        return True
    try:
        ctypes.CDLL(f"libnvrtc.so.{major}", os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
