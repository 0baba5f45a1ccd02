"""The CUDA runtime that kernels call: launches, streams, events, copies and queries.

Each function returns a cudaError_t, as a GPU's was seen to.
"""

from . import errors, launches, queries, streams, transfers  # noqa: F401
from .call import CALLS as CALLS
