# Allocating and closing pooled buffers that stay on one stream.

cdef enum:
    MOST_SPARES = 8

cdef object Device, Stream, close_in_python, is_finalizing = sys.is_finalizing


@cython.final
cdef class BlockCache:
    cdef Driver driver
    cdef Handle stream, closed_memory
    cdef Handle idle_record  # Of a closed buffer. Making another would take a microsecond.
    cdef object device, new_record, Owned
    cdef Word handle, element, spare_bytes
    cdef long thread  # The last to allocate.
    cdef int count
    cdef Word[MOST_SPARES] sizes, addresses  # The oldest first.

    def __init__(self, stream, spare_bytes, element, new_record, Owned):
        self.stream, self.handle, self.driver = stream, stream.handle, stream.context.backend.native
        self.spare_bytes, self.element = spare_bytes, element
        self.new_record, self.Owned = new_record, Owned
        self.closed_memory = new_record()
        self.closed_memory.lease = None

    def clear(self):
        """Give the pool back the spare blocks. The caller keeps the stream's handle valid."""
        cdef Word size, address
        while self.count:
            size = self.sizes[0]
            address = self.remove(0)
            if self.driver.free_on(address, self.handle):
                self.keep(size, address)
                return

    cdef inline Word remove(self, int index) noexcept:
        cdef Word address = self.addresses[index]
        self.count -= 1
        for index in range(index, self.count):
            self.sizes[index] = self.sizes[index + 1]
            self.addresses[index] = self.addresses[index + 1]
        return address

    cdef inline bint keep(self, Word size, Word address) noexcept:
        if self.count == MOST_SPARES:
            return False
        self.sizes[self.count], self.addresses[self.count] = size, address
        self.count += 1
        return True

    cdef inline int find(self, Word size) noexcept:
        cdef int index
        for index in range(self.count):
            if self.sizes[index] == size:
                return index
        return -1

    cdef Region take(self, Word size):
        cdef Handle memory = self.idle_record
        cdef Word address = 0
        self.idle_record = None
        if memory is None:
            memory = self.new_record()  # First, as other threads may run meanwhile.
        if self.stream.fast:
            lease = self.stream.lease
            if self.find(size) < 0:
                address = self.driver.allocate_on(size, self.handle)
            elif self.driver.is_free_to_run(self.handle) and self.find(size) >= 0:
                address = self.remove(self.find(size))
        if not address:
            return None
        self.stream.queued, self.thread = [], PyThread_get_thread_ident()
        cdef Region region = Region.__new__(Region)
        region.memory, region.address, region.length = memory, address, size
        region.element, region.cache = self.element, self
        return region

    cdef bint give_back(self, Region region) except -1:
        """Close a region and its memory, or return False if that is for Python to do."""
        cdef Handle memory = region.memory
        region.closed, region.cache = True, None
        if not (self.stream.fast and memory.recyclable and Py_REFCNT(<PyObject*>memory.lease) == 1):
            self.hand_over(memory, region.address)
            return False
        lease, own_lease = self.stream.lease, memory.lease
        memory.lease = None  # Before the GIL is released.
        if not self.store(region.length, region.address):
            memory.lease = own_lease
            self.hand_over(memory, region.address)
            return False
        region.memory = self.closed_memory
        # A view or a graph that still has the record must go on seeing it closed.
        if Py_REFCNT(<PyObject*>memory) == 1:
            memory.lease, self.idle_record = own_lease, memory
        return True

    cdef int hand_over(self, Handle memory, Word address) except -1:
        """Leave a block to Python's runtime, as one whose owner has gone."""
        memory.handle = self.Owned(address)
        memory.handle.live = True
        self.stream.context.releases.dropped[memory] = None
        return 0

    cdef bint store(self, Word size, Word address) noexcept:
        cdef Word oldest_size, oldest
        if size > self.spare_bytes or self.find(size) >= 0:
            return not self.driver.free_on(address, self.handle)
        if self.count == MOST_SPARES and self.driver.is_free_to_run(self.handle):
            oldest_size = self.sizes[0]
            oldest = self.remove(0)
            if self.driver.free_on(oldest, self.handle):
                self.keep(oldest_size, oldest)
        return self.keep(size, address) or not self.driver.free_on(address, self.handle)

    cdef int collect(self, Region region) except -1:
        if is_finalizing():
            return 0
        # The collector also runs on the driver's own thread, which must not call the driver.
        region.memory.recyclable &= PyThread_get_thread_ident() == self.thread
        if not self.give_back(region):
            try:
                self.stream.context.releases.finalize()
            except KeyboardInterrupt:  # A finalizer cannot raise it, so the caller gets it anew.
                PyErr_SetInterrupt()
        return 0


cdef RegionOwner allocate(kind, device, length, stream):
    cdef int overflow
    if type(stream) is not Stream or type(length) is not int:
        return None
    cdef Handle record = stream._resource
    cdef BlockCache cache = record.cache
    if cache is None:
        return None
    if device is not cache.device:
        if type(device) is not Device or device._context is not record.context:
            return None
        cache.device = device
    cdef int64_t size = PyLong_AsLongLongAndOverflow(length, &overflow)
    cdef Region region = cache.take(size) if size > 0 else None
    if region is None:
        return None
    cdef RegionOwner buffer = RegionOwner.__new__(kind)
    buffer._device, buffer._region = device, region
    return buffer


# Python calls this for `CudaBuffer(...)`, but not for a subclass. It spares the frame of
# `__init__` and a dict of keywords, which together cost a third as much as the driver.
cdef object construct(kind, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    cdef tuple names = <tuple>keywords if keywords else ()
    if count + len(names) == 3 and (count == 3 or (count == 2 and names[0] == "stream")):
        buffer = allocate(kind, <object>args[0], <object>args[1], <object>args[2])
        if buffer is not None:
            return buffer
    return call_class(kind, positional(args, count), named(args + count, names))


cdef object close(RegionOwner self, PyObject* _):
    cdef Region region = self._region
    cdef BlockCache cache = None if region is None else region.cache
    if cache is None or not cache.give_back(region):
        close_in_python(self)


cdef bytes CLOSE_DOC
cdef PyMethodDef CLOSE = PyMethodDef(b"close", <void*>close, METH_NOARGS, NULL)


cdef take_over(kind, device_class, stream_class):
    global Buffer, Device, Stream, close_in_python, CLOSE_DOC
    Buffer, Device, Stream, close_in_python = kind, device_class, stream_class, kind.close
    CLOSE_DOC = f"close($self)\n--\n\n{kind.close.__doc__}".encode()
    CLOSE.ml_doc = CLOSE_DOC
    kind.close = PyDescr_NewMethod(<PyTypeObject*>kind, &CLOSE)
    set_constructor(kind, <void*>construct)
