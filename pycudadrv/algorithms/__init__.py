"""Standard algorithms over device arrays, with operators in CUDA C++. They need NVRTC.

    policy = ExecutionPolicy(device)
    squares = transform(policy, data, "x * x")
    print(reduce(policy, squares, "a + b").item())

A call only queues work, and leaves its result on the device; `item()` and `to_array()` wait for it.
The first use of an operator on some types compiles it, and the disk cache keeps the result.

An array is a typed `CudaBuffer` or another library's device array. It must be C-contiguous, and
counts as flat whatever its shape. Lengths and indices count elements, which are numbers or records
of up to 512 bytes.

An operator (`op`, `transform`, `predicate`, `compare` or `equal`) is a string of CUDA C++: an
expression, or a function body if it has a `return`. One operand is called `x`, and two are `a` and
`b`. Unless `dtype` or `out` is given, an expression may not give a float for an integer result.

The arguments that the calls share:
    policy: An `ExecutionPolicy`, which names the device and the stream.
    values: Further names for the operators to use, as in `{"limit": 3}`. A Python int is a
        `long long` there, a float a `double`, a NumPy scalar has its own type, and a device array
        is a pointer. New values of the same types do not compile again.
    out: An array to write the result to, which is then returned. None returns a new `CudaBuffer`
        from the stream's pool. For several results it is a tuple, in which any may be None. It may
        not overlap another array of the call, except where a function says so.

What any call raises:
    IllegalArgumentException: Lengths or dtypes do not match; an array is untyped, not contiguous or
        on another device; an output is read-only or overlaps another array; the result's type
        cannot hold `init`; or the policy's tile does not fit in shared memory. Nothing is written.
    CompilationException: An operator does not compile. The message quotes it.
    IllegalStateException: A buffer or the stream is closed.
    OutOfMemoryCudaException: There is no room for the result or for scratch memory.
    GpuNotSupportedException: NVRTC is not installed.
"""

from ._compact import reduce_by_key, select, unique
from ._each import for_each, for_each_index, single_task
from ._find import find_if, max_element, min_element
from ._histogram import histogram
from ._merge import merge, merge_by_key
from ._policy import ExecutionPolicy
from ._reduce import reduce, transform_reduce
from ._scan import (
    exclusive_scan,
    inclusive_scan,
    transform_exclusive_scan,
    transform_inclusive_scan,
)
from ._sort import argsort, sort, sort_by_key
from ._transform import transform

__all__ = [
    "ExecutionPolicy",
    "argsort",
    "exclusive_scan",
    "find_if",
    "for_each",
    "for_each_index",
    "histogram",
    "inclusive_scan",
    "max_element",
    "merge",
    "merge_by_key",
    "min_element",
    "reduce",
    "reduce_by_key",
    "select",
    "single_task",
    "sort",
    "sort_by_key",
    "transform",
    "transform_exclusive_scan",
    "transform_inclusive_scan",
    "transform_reduce",
    "unique",
]
