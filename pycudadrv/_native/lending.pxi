# Our buffers, lent by DLPack. `_memory/interop/lending.py` has the rarer requests.

cdef struct OldLoan:  # DLManagedTensor
    Tensor tensor
    void* manager
    void (*deleter)(OldLoan*) noexcept nogil

cdef struct Lent:
    Loan loan
    OldLoan old
    PyObject* lease
    PyObject* owner
    int64_t numbers[1]  # The shape, and then the strides.

cdef object lend_in_python


cdef void take_back(Lent* lent) noexcept with gil:
    cdef PyObject* raised[3]
    PyErr_Fetch(raised, raised + 1, raised + 2)  # A consumer may let go while it is raising.
    owner = <object>lent.owner
    releases = None
    if type(owner) is Region and (<Region>owner).memory.lease is None:  # Closed while it was lent.
        releases = (<Region>owner).memory.context.releases
    Py_XDECREF(lent.lease)
    Py_XDECREF(lent.owner)
    free(lent)
    owner = None
    if releases is not None:
        releases.finalize()
    PyErr_Restore(raised[0], raised[1], raised[2])


cdef void delete_loan(Loan* loan) noexcept nogil:
    if Py_IsInitialized():
        take_back(<Lent*>loan.manager)


cdef void delete_old_loan(OldLoan* old) noexcept nogil:
    delete_loan(<Loan*>old.manager)


cdef void end_old_loan(object capsule) noexcept:
    if PyCapsule_IsValid(capsule, b"dltensor"):
        delete_old_loan(<OldLoan*>PyCapsule_GetPointer(capsule, b"dltensor"))


cpdef object capsule_of(
    Region region, Word address, int device_type, int ordinal, int flags, bint versioned, owner
):
    cdef tuple shape = (region.length,) if region.shape is None else region.shape
    cdef Py_ssize_t axis, rank = len(shape)
    cdef int code, bits
    cdef int64_t step = 1
    code, bits = (1, 8) if region.dtype is None else forms[region.element]
    lease = None if region.memory is None else lease_of(region.memory, True)
    cdef Lent* lent = <Lent*>malloc(sizeof(Lent) + 2 * rank * sizeof(int64_t))
    if not lent:
        raise MemoryError()
    cdef int64_t* sizes = lent.numbers
    for axis in reversed(range(rank)):
        sizes[axis] = shape[axis]
        sizes[rank + axis] = step if region.strides is None else region.strides[axis] * 8 // bits
        step *= max(sizes[axis], 1)
    cdef Tensor tensor = Tensor(
        address if region.length else 0, device_type, ordinal, rank, code, bits, 1,
        sizes, sizes + rank, 0)
    lent.loan = Loan(1, 0, lent, delete_loan, flags, tensor)
    lent.old = OldLoan(tensor, lent, delete_old_loan)
    Py_INCREF(lease)
    Py_INCREF(owner)
    lent.lease, lent.owner = <PyObject*>lease, <PyObject*>owner
    if versioned:
        return PyCapsule_New(&lent.loan, b"dltensor_versioned", end_loan)
    return PyCapsule_New(&lent.old, b"dltensor", end_old_loan)


cpdef int count_as_lent(Handle memory, Word consumer) except -1:
    """Count memory as an array of each library whose current stream is `consumer`.

    0 stands for a consumer that names no stream, and so may be any library, on any stream.
    """
    cdef DeviceState state = memory.context
    cdef LibraryState library
    memory.shared = True
    # The borrower may go on to any of its streams, and PyTorch's `record_stream` ignores memory
    # that is not its own. So only a wait for the whole device makes the memory safe to use again.
    if not memory.exported:
        memory.export()
    for library in state.known_libraries():
        if library not in (memory.libraries or ()) and (
            not consumer
            or (library.has_started is None and library.ask_stream(state.gpu) == consumer)
        ):
            memory.libraries = (*(memory.libraries or ()), library)
    return 0


cdef bint catch_up_quickly(DeviceState state, Word consumer) except -1:
    """Make `consumer` follow all our work, or return False if that takes Python."""
    cdef Driver driver = state.driver()
    cdef StreamState stream
    if not state.default_stream.fast or state.foreign_captures:
        return False
    if not state.prune():
        return True
    if consumer != DEFAULT_STREAM and not driver.is_free_to_run(consumer):
        return False
    for stream in state.active[:]:
        lease = stream.lease
        if not follows_anyway(stream, consumer):
            if not stream.fast or stream.is_transient or driver.follow(stream.raw_handle, consumer):
                return False
    return True


def dlpack(RegionOwner self not None, *, stream=None, max_version=None, dl_device=None, copy=None):
    cdef Region region = region_of(self)
    cdef Handle memory = region.memory
    cdef int64_t consumer
    if (
        dl_device is None and (copy is None or copy is False)
        and read_size(stream, &consumer) and consumer
        and (max_version is None or (type(max_version) is tuple and len(<tuple>max_version) == 2))
        and memory.context.gpu >= 0 and region.strides is None and not memory.read_only
        and (region.dtype is None or region.element in forms)
        and catch_up_quickly(memory.context, consumer)
        and not region.closed and is_open(memory)
    ):
        count_as_lent(memory, consumer)
        is_new = max_version is not None and (<tuple>max_version)[0] >= 1
        return capsule_of(region, region.address, DL_CUDA, memory.context.gpu, 0, is_new, region)
    return lend_in_python(
        self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def dlpack_device(RegionOwner self not None):
    cdef int gpu = region_of(self).memory.context.gpu
    return DL_CPU if gpu < 0 else DL_CUDA, max(gpu, 0)
