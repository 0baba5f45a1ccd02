# The handlers by which XLA launches a kernel. The structs are the leading fields of those in its
# C interface, xla/ffi/api/c_api.h, as of version 0.3, so that the build needs no JAX.

cdef extern from *:
    """
    #define count_down(place) __atomic_fetch_sub((place), 1, __ATOMIC_SEQ_CST)
    #define count_in(place) __atomic_load_n((place), __ATOMIC_SEQ_CST)
    """
    void count_down(uint32_t* place) nogil
    uint32_t count_in(uint32_t* place) nogil
    int Py_AddPendingCall(int (*function)(void*) noexcept, void* argument) nogil

# Each function of XLA's takes one struct, and returns an error or NULL.
ctypedef void* (*XlaFunction)(void*) noexcept nogil

cdef struct XlaVersion:
    size_t size
    void* extension
    int major, minor

cdef struct XlaApi:
    size_t size
    void* extension
    XlaVersion version
    void* internal
    XlaFunction create_error
    XlaFunction unused[3]
    XlaFunction get_stream
    XlaFunction also_unused[2]
    XlaFunction set_state, get_state

cdef struct XlaMetadata:
    size_t size
    XlaVersion version
    uint32_t traits
    int64_t state_type

cdef struct XlaExtension:
    size_t size
    int kind
    void* next
    XlaMetadata* metadata

cdef struct XlaBuffer:
    size_t size
    void* extension
    int dtype
    Word address

cdef struct XlaBuffers:
    size_t size
    void* extension
    int64_t count
    void* kinds
    XlaBuffer** items

cdef struct XlaText:
    char* start
    size_t length

cdef struct XlaAttributes:
    size_t size
    void* extension
    int64_t count
    void* kinds
    XlaText** names
    XlaText** values

cdef struct XlaFrame:
    size_t size
    XlaExtension* extension
    XlaApi* api
    void* context
    int stage
    XlaBuffers operands, results
    XlaAttributes attributes

cdef struct XlaErrorArguments:
    size_t size
    void* extension
    char* message
    int code

cdef struct XlaStreamArguments:
    size_t size
    void* extension
    void* context
    Word stream

cdef struct XlaStateArguments:
    size_t size
    void* extension
    void* context
    int stage
    int64_t* state_type
    void* state

cdef struct XlaTypeInfo:
    size_t size
    void* extension
    void (*deleter)(void*) noexcept nogil

cdef enum:
    XLA_METADATA = 1
    XLA_INSTANTIATE = 0
    XLA_MAY_CAPTURE = 1
    XLA_FAILED_PRECONDITION = 9
    MISALIGNED = -1  # No status of the driver's.

# Where one of XLA's buffers goes in the argument block.
cdef struct Placement:
    Word buffer, offset, misalignment

# XLA counts its own types from 1. A fixed number serves both the CPU's and the GPU's registry.
cdef int64_t PLAN_TYPE = 0x7079637564616472
cdef XlaTypeInfo PLAN_INFO = XlaTypeInfo(sizeof(XlaTypeInfo), NULL, release_plan)
cdef object plans_by_name
cdef set held_plans = set()
cdef uint32_t handlers_in_python = 0, handlers_closed = 0


@cython.final
cdef class XlaLaunch:
    cdef readonly object context
    cdef Driver driver
    cdef Geometry grid
    cdef Word function
    cdef object kept
    cdef char* block
    cdef Word* offsets
    cdef Placement* placements
    cdef size_t block_size, offset_count, placement_count
    cdef uint32_t* alarm
    cdef bint waits

    def __init__(
        self, context, Word function, Geometry grid, bytes block, bytes offsets, bytes placements,
        Word alarm,
    ):
        self.context, self.driver, self.waits = context, context.backend.native, context.launches_wait
        self.function, self.grid, self.alarm = function, grid, <uint32_t*>alarm
        self.kept = block, offsets, placements
        self.block, self.block_size = block, len(block)
        self.offsets, self.offset_count = <Word*><char*>offsets, len(offsets) // sizeof(Word)
        self.placements = <Placement*><char*>placements
        self.placement_count = len(placements) // sizeof(Placement)

    cdef bint runs_on(self, Word stream) noexcept nogil:
        cdef Word context = 0, green_context  # Drivers from CUDA 12.5 on give both.
        cdef int status = self.driver.stream_context(stream, <Word>&context, <Word>&green_context)
        return status == 0 and context == self.driver.context

    cdef int run(self, XlaFrame* frame, Word stream) noexcept nogil:
        cdef LaunchAttribute[4] attributes
        cdef LaunchConfig config = config_of(self.grid, stream, attributes)
        cdef Caller caller
        cdef Word address, misaligned = 0
        cdef size_t index
        # A pointer to each argument, since a captured cooperative launch takes no packed block.
        cdef char** arguments = <char**>malloc(self.offset_count * sizeof(char*) + self.block_size)
        if arguments == NULL:
            return 2  # CUDA_ERROR_OUT_OF_MEMORY
        cdef char* block = <char*>(arguments + self.offset_count)
        memcpy(block, self.block, self.block_size)
        for index in range(self.offset_count):
            arguments[index] = block + self.offsets[index]
        for index in range(self.placement_count):
            address = address_in(frame, self.placements[index].buffer)
            misaligned |= address & self.placements[index].misalignment
            memcpy(block + self.placements[index].offset, &address, sizeof(Word))
        cdef int status = (
            self.driver.switch(&caller)
            or (MISALIGNED if misaligned else 0)
            or self.driver.launch_kernel(<Word>&config, self.function, <Word>arguments, 0))
        if not status and (self.waits or self.has_overruns()):
            status = self.driver.synchronize_stream(stream)
        self.driver.restore(&caller)
        free(arguments)
        return status

    cdef inline bint has_overruns(self) noexcept nogil:
        return self.alarm != NULL and self.alarm[0]


cdef class XlaPlan:
    cdef tuple launches
    cdef PyObject** items  # Of `launches`, which XLA's threads read without the GIL.
    cdef Py_ssize_t count
    cdef uint32_t users

    def __init__(self, launches):
        self.launches = tuple(launches)
        self.items, self.count = PySequence_Fast_ITEMS(self.launches), len(self.launches)


cdef inline Word address_in(XlaFrame* frame, int64_t index) noexcept nogil:
    """The results are counted after the operands."""
    if index < frame.operands.count:
        return frame.operands.items[index].address
    return frame.results.items[index - frame.operands.count].address


cdef bint answer_query(XlaFrame* frame, uint32_t traits, int64_t state_type) noexcept nogil:
    """Return whether XLA only asks about the handler, as it does when that is registered."""
    if frame.extension == NULL or frame.extension.kind != XLA_METADATA:
        return False
    cdef XlaMetadata* metadata = frame.extension.metadata
    metadata.version = XlaVersion(sizeof(XlaVersion), NULL, 0, 3)
    metadata.traits, metadata.state_type = traits, state_type
    return True


cdef void* xla_error(XlaFrame* frame, error) noexcept:
    cdef bytes message = f"{type(error).__name__}: {error}".encode(errors="replace")
    return error_saying(frame, message)


cdef void* error_saying(XlaFrame* frame, char* message) noexcept nogil:
    cdef XlaErrorArguments arguments = XlaErrorArguments(
        sizeof(XlaErrorArguments), NULL, message, XLA_FAILED_PRECONDITION)
    return frame.api.create_error(&arguments)


cdef inline XlaStateArguments plan_state(XlaFrame* frame, void* plan) noexcept nogil:
    return XlaStateArguments(
        sizeof(XlaStateArguments), NULL, frame.context, XLA_INSTANTIATE, &PLAN_TYPE, plan)


cdef void* instantiate(XlaFrame* frame) noexcept nogil:
    """Give a plan to the executable that XLA is building, or loading from its cache."""
    return NULL if answer_query(frame, 0, PLAN_TYPE) else hold_plan(frame)


cdef void* hold_plan(XlaFrame* frame) noexcept with gil:
    cdef XlaText* name = frame.attributes.values[0]
    cdef XlaPlan plan
    try:
        plan = plans_by_name(name.start[:name.length].decode())
        count_up(&plan.users)
        held_plans.add(plan)
    except BaseException as error:
        return xla_error(frame, error)
    cdef XlaStateArguments state = plan_state(frame, <PyObject*>plan)
    return frame.api.set_state(&state)


cdef void release_plan(void* plan) noexcept nogil:
    """Called as an executable ends, on a thread that may deadlock if it waits for the GIL."""
    count_down(&(<XlaPlan>plan).users)
    if Py_IsInitialized():
        Py_AddPendingCall(drop_unused_plans, NULL)  # If its queue is full, another call is in it.


cdef int drop_unused_plans(void* _) noexcept:
    cdef XlaPlan plan
    for plan in list(held_plans):
        if not plan.users:
            held_plans.discard(plan)
    return 0


cdef void* execute(XlaFrame* frame) noexcept nogil:
    cdef XlaStateArguments state = plan_state(frame, NULL)
    cdef XlaStreamArguments on = XlaStreamArguments(sizeof(XlaStreamArguments), NULL, frame.context, 0)
    cdef PyObject* launch = <PyObject*>None
    cdef Py_ssize_t index
    cdef int status = 0
    cdef void* error = frame.api.get_state(&state)
    if error == NULL and (<XlaPlan>state.state).count:
        error = frame.api.get_stream(&on)
    if error != NULL:
        return error
    for index in range((<XlaPlan>state.state).count):
        if (<XlaLaunch>(<XlaPlan>state.state).items[index]).runs_on(on.stream):
            launch = (<XlaPlan>state.state).items[index]
            status = (<XlaLaunch>launch).run(frame, on.stream)
            if not (status or (<XlaLaunch>launch).has_overruns()):
                return NULL
            break
    count_up(&handlers_in_python)
    if count_in(&handlers_closed):
        error = error_saying(frame, "the interpreter is exiting; launch the kernel earlier")
    else:
        error = finish_in_python(frame, <PyObject*>state.state, launch, status)
    count_down(&handlers_in_python)
    return error


cdef void* finish_in_python(
    XlaFrame* frame, PyObject* plan, PyObject* launch, int status
) noexcept with gil:
    try:
        count = frame.operands.count + frame.results.count
        addresses = [address_in(frame, index) for index in range(count)]
        (<object>plan).finish(addresses, <object>launch, status)
    except BaseException as error:
        return xla_error(frame, error)
    return NULL


cdef void* execute_or_capture(XlaFrame* frame) noexcept nogil:
    return NULL if answer_query(frame, XLA_MAY_CAPTURE, 0) else execute(frame)


cdef void* execute_uncaptured(XlaFrame* frame) noexcept nogil:
    return NULL if answer_query(frame, 0, 0) else execute(frame)


def close_xla_handlers():
    count_up(&handlers_closed)
    return count_in(&handlers_in_python) == 0


def xla_capsules(find_plan):
    global plans_by_name
    plans_by_name = find_plan
    return {
        "type_id": PyCapsule_New(&PLAN_TYPE, NULL, NULL),
        "type_info": PyCapsule_New(&PLAN_INFO, NULL, NULL),
        "instantiate": PyCapsule_New(<void*>instantiate, NULL, NULL),
        "execute_or_capture": PyCapsule_New(<void*>execute_or_capture, NULL, NULL),
        "execute_uncaptured": PyCapsule_New(<void*>execute_uncaptured, NULL, NULL),
    }
