# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""The driver calls that Python is too slow for, or that must not need the GIL."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from *:
    """
    #include <stdint.h>
    #include <string.h>
    #define take(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED)
    #ifdef __SSE2__
    #include <emmintrin.h>
    /* These stores do not first read the target into the cache, which saves a third of the
       traffic. memcpy uses them only for sizes far above a chunk's. */
    static void copy_past_cache(char* to, const char* from, size_t size) {
        size_t done = -(uintptr_t)to % 64;
        if (done > size) done = size;
        memcpy(to, from, done);
        for (; done + 64 <= size; done += 64)
            for (int i = 0; i < 4; i++)
                _mm_stream_si128((__m128i*)(to + done) + i,
                                 _mm_loadu_si128((const __m128i*)(from + done) + i));
        _mm_sfence();
        memcpy(to + done, from + done, size - done);
    }
    #else
    #define copy_past_cache memcpy
    #endif
    """
    uint64_t take(uint64_t* counter, uint64_t amount) nogil
    void copy_past_cache(char* target, const char* source, size_t size) nogil

# Handles, addresses and sizes are all 64-bit words.
ctypedef uint64_t Word
ctypedef int (*Call1)(Word) noexcept nogil
ctypedef int (*Call2)(Word, Word) noexcept nogil
ctypedef int (*Call3)(Word, Word, Word) noexcept nogil
ctypedef int (*Call4)(Word, Word, Word, Word) noexcept nogil

cdef enum:
    DEFAULT_STREAM = 1
    NOT_READY = 600
    CHUNKS_PER_CALL = 64  # Between calls, Python can notice Ctrl-C.

NEEDED = (
    "cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuEventRecord", "cuEventQuery",
    "cuEventSynchronize", "cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuMemcpyHtoDAsync",
    "cuMemcpyDtoHAsync", "cuLaunchHostFunc", "cuStreamSynchronize",
)


cdef double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


cdef void run_order(size_t* order) noexcept nogil:
    memcpy(<void*>order[0], <void*>order[1], order[2])


cdef struct Job:
    Word device
    char* host
    size_t size, chunk
    uint64_t* cursor
    Word stream
    char* blocks[2]
    Word events[2]


@cython.final
cdef class Native:
    cdef public Word pool
    cdef Word context
    cdef object failure
    cdef Call1 get_current, push_current, pop_current, query, synchronize, synchronize_stream
    cdef Call2 record, record_context, free_async
    cdef Call3 launch_host
    cdef Call4 allocate_async, to_device, to_host

    def __init__(self, Word context, dict at, failure):
        self.context, self.failure = context, failure
        self.get_current = <Call1><Word>at["cuCtxGetCurrent"]
        self.push_current = <Call1><Word>at["cuCtxPushCurrent"]
        self.pop_current = <Call1><Word>at["cuCtxPopCurrent"]
        self.query = <Call1><Word>at["cuEventQuery"]
        self.synchronize = <Call1><Word>at["cuEventSynchronize"]
        self.synchronize_stream = <Call1><Word>at["cuStreamSynchronize"]
        self.record = <Call2><Word>at["cuEventRecord"]
        self.record_context = <Call2><Word>at["cuCtxRecordEvent"]
        self.free_async = <Call2><Word>at["cuMemFreeAsync"]
        self.launch_host = <Call3><Word>at["cuLaunchHostFunc"]
        self.allocate_async = <Call4><Word>at["cuMemAllocFromPoolAsync"]
        self.to_device = <Call4><Word>at["cuMemcpyHtoDAsync"]
        self.to_host = <Call4><Word>at["cuMemcpyDtoHAsync"]

    cdef inline int enter(self, bint* pushed) noexcept nogil:
        cdef Word current = 0
        cdef int status = self.get_current(<Word>&current)
        if status == 0 and current != self.context:
            status = self.push_current(self.context)
            pushed[0] = status == 0
        return status

    cdef inline int leave(self, bint pushed, int status, str action) except -1:
        cdef Word popped
        if pushed:
            self.pop_current(<Word>&popped)
        if status:
            raise self.failure(status, action)
        return 0

    def allocate(self, Word size, Word stream):
        cdef bint pushed = False
        cdef Word address = 0
        cdef int status
        with nogil:
            status = self.enter(&pushed) or self.allocate_async(
                <Word>&address, size, self.pool, stream)
        self.leave(pushed, status, "allocating memory")
        return address

    def free(self, Word address, Word stream):
        cdef bint pushed = False
        cdef int status
        with nogil:
            status = self.enter(&pushed) or self.free_async(address, stream)
        self.leave(pushed, status, "freeing memory")

    def send(self, bint upward, Word device, host, Word stream):
        """Queue a copy of contiguous memory or, without a stream, finish it on the default one."""
        cdef bint pushed = False
        cdef int status
        cdef Word on = stream or DEFAULT_STREAM
        cdef Py_buffer view
        PyObject_GetBuffer(host, &view, PyBUF_SIMPLE)
        with nogil:
            status = self.enter(&pushed) or (
                self.to_device(device, <Word>view.buf, view.len, on) if upward
                else self.to_host(<Word>view.buf, device, view.len, on))
            if status == 0 and not stream:
                status = self.synchronize_stream(on)
        PyBuffer_Release(&view)
        self.leave(pushed, status, "copying to the device" if upward else "copying from the device")

    def copy_on_host(self, Word stream, Word order):
        """Queue the copy that three words at `order` describe: target, source and size."""
        cdef bint pushed = False
        cdef int status
        with nogil:
            status = self.enter(&pushed) or self.launch_host(stream, <Word><void*>run_order, order)
        self.leave(pushed, status, "queueing a copy")

    def wait(self, Word event, int64_t place, double seconds, bint flush, str action):
        """Record `event` on a stream, the device (-1) or nothing (0), and poll it for a while."""
        cdef bint pushed = False
        cdef int status
        cdef double end
        with nogil:
            status = self.enter(&pushed)
            if status == 0 and place == -1:
                status = self.record_context(self.context, event)
            elif status == 0 and place:
                status = self.record(event, <Word>place)
            if status == 0:
                end = now() + seconds
                status = self.query(event)
                while status == NOT_READY and now() < end:
                    status = self.query(event)
            if status == 0 and flush:
                status = self.synchronize(event)
        self.leave(pushed, 0 if status == NOT_READY else status, action)
        return status == 0

    def pump(self, bint upward, Word device, host, uint64_t[::1] cursor,
             unsigned char[:, ::1] blocks, Word stream, Word first_event, Word second_event):
        """Copy chunks of `host` through two pinned blocks, and return whether more remain.

        Threads share the work by advancing one `cursor`. The blocks are idle on return.
        """
        cdef bint pushed = False
        cdef int status
        cdef Py_buffer view
        cdef Job job
        PyObject_GetBuffer(host, &view, PyBUF_SIMPLE)
        job.device, job.host, job.size = device, <char*>view.buf, view.len
        job.chunk, job.cursor, job.stream = blocks.shape[1], &cursor[0], stream
        job.blocks[0], job.blocks[1] = <char*>&blocks[0, 0], <char*>&blocks[1, 0]
        job.events[0], job.events[1] = first_event, second_event
        with nogil:
            status = self.enter(&pushed) or (self.up(&job) if upward else self.down(&job))
        PyBuffer_Release(&view)
        self.leave(pushed, status, "copying to the device" if upward else "copying from the device")
        return cursor[0] < job.size

    cdef int up(self, Job* job) noexcept nogil:
        cdef int status = 0, turn, side
        cdef size_t offset, size
        for turn in range(CHUNKS_PER_CALL):
            side, offset = turn & 1, take(job.cursor, job.chunk)
            if offset >= job.size:
                break
            size = min(job.chunk, job.size - offset)
            status = self.synchronize(job.events[side])
            if status == 0:
                memcpy(job.blocks[side], job.host + offset, size)
                status = self.to_device(
                    job.device + offset, <Word>job.blocks[side], size, job.stream
                ) or self.record(job.events[side], job.stream)
            if status:
                return status
        return self.synchronize(job.events[0]) or self.synchronize(job.events[1])

    cdef int down(self, Job* job) noexcept nogil:
        cdef int status = 0, turn, side
        cdef size_t offset, size, last_offset = 0, last_size = 0
        for turn in range(CHUNKS_PER_CALL + 1):
            side = turn & 1
            offset = take(job.cursor, job.chunk) if turn < CHUNKS_PER_CALL else job.size
            size = min(job.chunk, job.size - offset) if offset < job.size else 0
            if size:
                status = self.to_host(
                    <Word>job.blocks[side], job.device + offset, size, job.stream
                ) or self.record(job.events[side], job.stream)
            if last_size and status == 0:
                status = self.synchronize(job.events[1 - side])
                if status == 0:
                    copy_past_cache(job.host + last_offset, job.blocks[1 - side], last_size)
            if status or not size:
                break
            last_offset, last_size = offset, size
        return status
