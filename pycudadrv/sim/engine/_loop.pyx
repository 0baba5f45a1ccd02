# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, cpow=True
# cython: auto_pickle=False, binding=False
"""The compiled part of the engine. `_loop.pyi` explains what Python sees of it."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawRealloc
from libc.math cimport (
    ceil, copysign, cos, exp2, fabs, floor, fma, fmaf, log2, rint, sin, sqrt, tanh, trunc,
)
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

import numpy as np

ctypedef uint64_t Cell
ctypedef Py_ssize_t Index

cdef extern from "<fenv.h>" nogil:
    int FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD
    int fesetround(int)

cdef extern from * nogil:
    """
    /* A second copy of each hot loop uses AVX2 and FMA, where the CPU has them. */
    #if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__clang__)
    #define CLONED __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
    #else
    #define CLONED
    #endif
    #define Vectorised CLONED void
    #define VectorisedInt CLONED int
    typedef volatile double Pinned;
    #define REINTERPRET(name, from, to) \\
        static inline to name(from x) { to y; memcpy(&y, &x, sizeof y); return y; }
    REINTERPRET(f32, uint32_t, float)
    REINTERPRET(f64, uint64_t, double)
    REINTERPRET(bits32, float, uint32_t)
    REINTERPRET(bits64, double, uint64_t)
    """
    ctypedef void Vectorised
    ctypedef int VectorisedInt
    ctypedef double Pinned
    ctypedef unsigned long long Wide "unsigned __int128"
    float f32(uint32_t)
    double f64(Cell)
    uint32_t bits32(float)
    Cell bits64(double)
    int count_ones "__builtin_popcountll" (Cell)
    int leading_zeros "__builtin_clzll" (Cell)
    int lowest_bit "__builtin_ctzll" (Cell)
    void prefetch "__builtin_prefetch" (const void*)
    bint take_flag "__sync_lock_test_and_set" (bint*, bint)
    void drop_flag "__sync_lock_release" (bint*)
    Cell swap_bytes "__builtin_bswap64" (Cell)
    const Cell ONE "1ULL", TOP "(1ULL << 63)"
    # The fields of a float64.
    const Cell INFINITE "(0x7FFULL << 52)", FRACTION "((1ULL << 52) - 1)", QUIET "(1ULL << 51)"


cdef inline Cell pick(bint condition, Cell a, Cell b) noexcept nogil:
    """Both are read first, which lets the compiler use vectors."""
    return a if condition else b


cdef inline int bit_length(Cell x) noexcept nogil:
    return 64 - leading_zeros(x) if x else 0


cdef inline Cell read_cell(const uint8_t* at, int64_t size) noexcept nogil:
    if size == 4: return (<const uint32_t*>at)[0]
    if size == 8: return (<const Cell*>at)[0]
    return at[0] if size == 1 else (<const uint16_t*>at)[0]


cdef inline void write_cell(uint8_t* at, int64_t size, Cell value) noexcept nogil:
    if size == 4: (<uint32_t*>at)[0] = value
    elif size == 8: (<Cell*>at)[0] = value
    elif size == 1: at[0] = value
    else: (<uint16_t*>at)[0] = value


cdef void* start_of(array, Index least) except? NULL:
    """Return where an array of at least so many bytes lies. The caller keeps it alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* start = view.buf
    cdef Index length = view.len
    PyBuffer_Release(&view)
    if length < least:
        raise ValueError(f"the engine needs {least} bytes, and got {length}")
    return start


cdef inline Cell* cells(array, Index count) except? NULL:
    return <Cell*>start_of(array, 8 * count)


cdef inline int64_t* numbers(array, Index count) except? NULL:
    return <int64_t*>start_of(array, 8 * count)


cdef int64_t* offsets_within(array, Index count, int64_t most) except? NULL:
    cdef int64_t* offsets = numbers(array, count)
    cdef Index i
    for i in range(count):
        if not 0 <= offsets[i] <= most:
            raise IndexError(f"the engine got {offsets[i]}, which is not from 0 to {most}")
    return offsets


cdef int out_of_memory() except -1 with gil:
    raise MemoryError("the simulator has run out of the host's memory")


cdef void* allocate(Index size) except NULL nogil:
    """Return zeroed memory."""
    cdef void* block = PyMem_RawCalloc(max(size, 1), 1)
    if not block:
        out_of_memory()
    return block


cdef struct Growing:
    char* data
    Index used, room


cdef void* append(Growing* g, Index size) except NULL nogil:
    """Return room for so many more bytes."""
    cdef void* moved
    if g.used + size >= g.room:
        moved = PyMem_RawRealloc(g.data, 2 * (g.used + size) + 64)
        if not moved:
            out_of_memory()
        g.data, g.room = <char*>moved, 2 * (g.used + size) + 64
    g.used += size
    return g.data + g.used - size


include "clock.pxi"
include "primitives.pxi"
include "reals.pxi"
include "records.pxi"
include "lanes.pxi"
include "memory.pxi"
include "requests.pxi"
include "meter.pxi"
include "control.pxi"
