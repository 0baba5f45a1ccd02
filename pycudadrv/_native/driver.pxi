# The driver calls that Python is too slow for, or that must not need the GIL.

cdef extern from *:
    """
    #include <stdint.h>
    #include <string.h>
    #define fetch_add(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED)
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
    uint64_t fetch_add(uint64_t* counter, uint64_t amount) nogil
    void copy_past_cache(char* target, const char* source, size_t size) nogil

# Handles, addresses and sizes are all 64-bit words.
ctypedef uint64_t Word
ctypedef int (*Call1)(Word) noexcept nogil
ctypedef int (*Call2)(Word, Word) noexcept nogil
ctypedef int (*Call3)(Word, Word, Word) noexcept nogil
ctypedef int (*Call4)(Word, Word, Word, Word) noexcept nogil
ctypedef int (*Encode)(
    Word, int, unsigned, Word, Word*, Word*, uint32_t*, uint32_t*, int, int, int, int
) noexcept nogil

cdef struct Tiling:  # `_backend.protocol.TILING`
    uint8_t kind, rank, interleave, swizzle, promotion, fill
    Word extents[5]
    Word strides[4]
    uint32_t box[5]
    uint32_t steps[5]

cdef struct Side:  # One end of a CUDA_MEMCPY2D
    size_t x, y
    int kind
    Word host, device, array, pitch

cdef struct Rows:  # CUDA_MEMCPY2D
    Side source, target
    size_t width, height

cdef enum:
    HOST_MEMORY = 1
    DEVICE_MEMORY = 2
    MAP_BYTES = 128
    DEFAULT_STREAM = 1
    RELAXED_MODE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
    NOT_READY = 600
    CAPTURED = 906  # CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, used here for any capture.
    CHUNKS_PER_CALL = 64  # Between calls, Python can notice Ctrl-C.

# What a thread had before a call, to be put back after it.
cdef struct Caller:
    Word context
    int mode
    bint switched, relaxed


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
cdef class Driver:
    NEEDED = (
        "cuCtxGetCurrent", "cuCtxSetCurrent", "cuThreadExchangeStreamCaptureMode",
        "cuStreamIsCapturing", "cuEventRecord", "cuEventQuery", "cuEventSynchronize",
        "cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync",
        "cuLaunchHostFunc", "cuLaunchKernelEx", "cuStreamSynchronize", "cuMemAlloc", "cuMemFree",
        "cuGraphLaunch", "cuGraphExecKernelNodeSetParams", "cuTensorMapEncodeTiled",
        "cuMemcpy2DAsync",
    )

    cdef public Word pool
    cdef public bint overlaps  # Set once Python has found that the GPU has dependent launches.
    cdef Word context
    cdef bint may_stay
    cdef object failure
    cdef Call1 get_current, set_current, exchange_mode, query, synchronize, synchronize_stream
    cdef Call1 free_plain
    cdef Call2 allocate_plain, capture_status, record, record_context, free_async
    cdef Call2 launch_graph, copy_2d
    cdef Call3 launch_host, set_node
    cdef Encode encode
    cdef Call4 allocate_async, to_device, to_host, launch_kernel

    def __init__(self, Word context, bint may_stay, dict at, failure):
        """With `may_stay`, the context remains current in a thread that had none."""
        self.context, self.may_stay, self.failure = context, may_stay, failure
        self.get_current = <Call1><Word>at["cuCtxGetCurrent"]
        self.set_current = <Call1><Word>at["cuCtxSetCurrent"]
        self.exchange_mode = <Call1><Word>at["cuThreadExchangeStreamCaptureMode"]
        self.query = <Call1><Word>at["cuEventQuery"]
        self.synchronize = <Call1><Word>at["cuEventSynchronize"]
        self.synchronize_stream = <Call1><Word>at["cuStreamSynchronize"]
        self.free_plain = <Call1><Word>at["cuMemFree"]
        self.allocate_plain = <Call2><Word>at["cuMemAlloc"]
        self.capture_status = <Call2><Word>at["cuStreamIsCapturing"]
        self.record = <Call2><Word>at["cuEventRecord"]
        self.record_context = <Call2><Word>at["cuCtxRecordEvent"]
        self.free_async = <Call2><Word>at["cuMemFreeAsync"]
        self.launch_host = <Call3><Word>at["cuLaunchHostFunc"]
        self.allocate_async = <Call4><Word>at["cuMemAllocFromPoolAsync"]
        self.to_device = <Call4><Word>at["cuMemcpyHtoDAsync"]
        self.to_host = <Call4><Word>at["cuMemcpyDtoHAsync"]
        self.launch_kernel = <Call4><Word>at["cuLaunchKernelEx"]
        self.launch_graph = <Call2><Word>at["cuGraphLaunch"]
        self.set_node = <Call3><Word>at["cuGraphExecKernelNodeSetParams"]
        self.copy_2d = <Call2><Word>at["cuMemcpy2DAsync"]
        self.encode = <Encode><Word>at["cuTensorMapEncodeTiled"]

    # The next three do in C what `Calls._call_in_python` does and explains.

    cdef inline int switch(self, Caller* caller) noexcept nogil:
        caller.context, caller.switched, caller.relaxed = 0, False, False
        cdef int status = self.get_current(<Word>&caller.context)
        if status == 0 and caller.context != self.context:
            status = self.set_current(self.context)
            caller.switched = status == 0 and (caller.context != 0 or not self.may_stay)
        return status

    cdef inline int enter(self, Caller* caller) noexcept nogil:
        caller.mode = RELAXED_MODE
        cdef int status = self.switch(caller) or self.exchange_mode(<Word>&caller.mode)
        caller.relaxed = status == 0
        return status

    cdef inline void restore(self, Caller* caller) noexcept nogil:
        if caller.relaxed:
            self.exchange_mode(<Word>&caller.mode)
        if caller.switched:
            self.set_current(caller.context)

    cdef inline int leave(self, Caller* caller, int status, str action) except -1:
        self.restore(caller)
        if status:
            raise self.failure(status, action)
        return 0

    cdef inline int refuse_capture(self, Word stream) noexcept nogil:
        cdef int capturing = 0
        return self.capture_status(stream, <Word>&capturing) or (CAPTURED if capturing else 0)

    cdef inline int capture_code(self, Word stream) noexcept nogil:
        cdef Caller caller
        cdef int status = self.switch(&caller) or self.refuse_capture(stream)
        self.restore(&caller)
        return status

    # The shortcuts' calls. None of them acts on a stream that is being captured.

    cdef inline bint is_free_to_run(self, Word stream) noexcept:
        return self.capture_code(stream) == 0

    cdef inline int launch(self, Word config, Word function, Word stream, Word extra) noexcept nogil:
        # cuLaunchKernelEx with one packed block is the quickest of the driver's ways to launch.
        cdef Caller caller
        cdef int status = (
            self.switch(&caller)
            or self.refuse_capture(stream)
            or self.launch_kernel(config, function, 0, extra))
        self.restore(&caller)
        return status

    cdef inline int replay(self, Word graph, Word stream) noexcept nogil:
        cdef Caller caller
        cdef int status = (
            self.enter(&caller) or self.refuse_capture(stream) or self.launch_graph(graph, stream))
        self.restore(&caller)
        return status

    cdef inline int update_launch(self, Word graph, Word node, Word parameters) noexcept nogil:
        cdef Caller caller
        cdef int status = self.enter(&caller) or self.set_node(graph, node, parameters)
        self.restore(&caller)
        return status

    cdef inline Word allocate_on(self, Word size, Word stream) noexcept:
        """Return an address, or 0."""
        cdef Caller caller
        cdef Word address = 0
        cdef int status
        with nogil:
            status = self.enter(&caller) or self.refuse_capture(stream) or self.allocate_async(
                <Word>&address, size, self.pool, stream)
            self.restore(&caller)
        return 0 if status else address

    cdef inline int free_on(self, Word address, Word stream) noexcept:
        cdef Caller caller
        cdef int status
        with nogil:
            status = self.enter(&caller) or self.refuse_capture(stream) or self.free_async(
                address, stream)
            self.restore(&caller)
        return status

    # The backend's calls.

    def call(self, function, tuple args):
        cdef Caller caller
        cdef int status = self.enter(&caller)
        try:
            if status:
                raise self.failure(status, "entering the context")
            return function(*args)
        finally:
            self.restore(&caller)

    # The next two are for `call`, in place of the bindings' slower functions of the same names.

    def cuMemAlloc(self, Word size):
        cdef Word address = 0
        cdef int status
        with nogil:
            status = self.allocate_plain(<Word>&address, size)
        return status, address

    def cuMemFree(self, Word address):
        cdef int status
        with nogil:
            status = self.free_plain(address)
        return (status,)

    def is_capturing(self, Word stream):
        cdef int status = self.capture_code(stream)
        if status and status != CAPTURED:
            raise self.failure(status, "examining a stream")
        return status == CAPTURED

    def encode_tensor_map(self, bytes tiling, Word address):
        cdef Caller caller
        cdef Tiling* given = <Tiling*><char*>tiling
        cdef char[2 * MAP_BYTES] room
        cdef Word aligned = (<Word>room + MAP_BYTES - 1) & ~<Word>(MAP_BYTES - 1)
        cdef int status = self.switch(&caller) or self.encode(
            aligned, given.kind, given.rank, address, given.extents, given.strides, given.box,
            given.steps, given.interleave, given.swizzle, given.promotion, given.fill)
        self.leave(&caller, status, "building a tensor map")
        return PyBytes_FromStringAndSize(<char*>aligned, MAP_BYTES)

    def upload(self, Word device, host, stream):
        self.copy(device, host, stream or 0, upward=True)

    def download(self, Word device, host, stream):
        self.copy(device, host, stream or 0, upward=False)

    cdef copy(self, Word device, host, Word stream, bint upward):
        """Queue a copy of contiguous memory or, without a stream, finish it on the default one."""
        cdef Caller caller
        cdef int status
        cdef Word on = stream or DEFAULT_STREAM
        cdef Py_buffer view
        PyObject_GetBuffer(host, &view, PyBUF_SIMPLE)
        with nogil:
            status = self.enter(&caller) or (
                self.to_device(device, <Word>view.buf, view.len, on) if upward
                else self.to_host(<Word>view.buf, device, view.len, on))
            if status == 0 and not stream:
                status = self.synchronize_stream(on)
        PyBuffer_Release(&view)
        self.leave(&caller, status, "copying to the device" if upward else "copying from the device")

    def copy_rows(
        self, Word device, Word pitch, Word width, Word height, host, Word stream, bint upward
    ):
        cdef Caller caller
        cdef int status
        cdef Word on = stream or DEFAULT_STREAM
        cdef Py_buffer view
        PyObject_GetBuffer(host, &view, PyBUF_SIMPLE)
        cdef Side here = Side(0, 0, HOST_MEMORY, <Word>view.buf, 0, 0, width)
        cdef Side there = Side(0, 0, DEVICE_MEMORY, 0, device, 0, pitch)
        cdef Rows rows = Rows(here if upward else there, there if upward else here, width, height)
        with nogil:
            status = self.enter(&caller) or self.copy_2d(<Word>&rows, on)
            if status == 0 and not stream:
                status = self.synchronize_stream(on)
        PyBuffer_Release(&view)
        self.leave(&caller, status, "copying a block")

    def copy_on_host(self, Word stream, Word order):
        """Queue the copy that three words at `order` describe: target, source and size."""
        cdef Caller caller
        cdef int status
        with nogil:
            status = self.enter(&caller) or self.launch_host(stream, <Word><void*>run_order, order)
        self.leave(&caller, status, "queueing a copy")

    def wait(self, Word event, int64_t place, double seconds, bint flush, str action):
        """Record `event` on a stream, the device (-1) or nothing (0), and poll it for a while."""
        cdef Caller caller
        cdef int status
        cdef double end
        with nogil:
            status = self.enter(&caller)
            if status == 0 and place == -1:
                status = self.record_context(self.context, event)
            elif status == 0 and place:
                status = (
                    self.refuse_capture(place)
                    or self.record(event, place)
                    or self.refuse_capture(place))
            if status == 0:
                end = now() + seconds
                status = self.query(event)
                while status == NOT_READY and now() < end:
                    status = self.query(event)
            if status == 0 and flush:
                status = self.synchronize(event)
        self.leave(&caller, 0 if status == NOT_READY else status, action)
        return status == 0

    def pump(self, Word device, host, uint64_t[::1] cursor, unsigned char[:, ::1] blocks,
             Word stream, Word first_event, Word second_event, *, bint upward):
        """Copy chunks of `host` through two pinned blocks, and return whether more remain.

        Threads share the work by advancing one `cursor`. The blocks are idle on return.
        """
        cdef Caller caller
        cdef int status
        cdef Py_buffer view
        cdef Job job
        PyObject_GetBuffer(host, &view, PyBUF_SIMPLE)
        job.device, job.host, job.size = device, <char*>view.buf, view.len
        job.chunk, job.cursor, job.stream = blocks.shape[1], &cursor[0], stream
        job.blocks[0], job.blocks[1] = <char*>&blocks[0, 0], <char*>&blocks[1, 0]
        job.events[0], job.events[1] = first_event, second_event
        with nogil:
            status = self.enter(&caller) or (self.up(&job) if upward else self.down(&job))
        PyBuffer_Release(&view)
        self.leave(&caller, status, "copying to the device" if upward else "copying from the device")
        return cursor[0] < job.size

    cdef int up(self, Job* job) noexcept nogil:
        cdef int status = 0, turn, side
        cdef size_t offset, size
        for turn in range(CHUNKS_PER_CALL):
            side, offset = turn & 1, fetch_add(job.cursor, job.chunk)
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
            offset = fetch_add(job.cursor, job.chunk) if turn < CHUNKS_PER_CALL else job.size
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
