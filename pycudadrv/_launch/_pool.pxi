# Shortcuts through `_allocation.allocate` and `Pooled.close`, for memory that stays on one stream
# of ours. Like the launch's, they leave whatever is unusual to Python, untouched.

cdef enum:
    MOST_SPARES = 8

cdef object DTYPE = numpy.dtype


@cython.final
cdef class Shelf:
    cdef readonly dict spares
    cdef object backend, take, give_back, free, holds, element
    cdef dict numbers
    cdef type kind
    cdef Caution caution
    cdef Pinnable nothing
    cdef uint64_t spare_bytes

    def __init__(self, context, type kind, element, numbers, nothing):
        self.numbers = numbers
        self.kind, self.element, self.nothing, self.spares = kind, element, nothing, {}
        self.backend, self.holds, self.caution = context.backend, context.holds, context.caution
        self.take, self.give_back = context.allocate_on, context.free_on
        self.free, self.spare_bytes = self.backend.free, self.backend.spare_bytes


cdef inline object call_on(Pinnable queue, function, argument, bint is_work):
    cdef PyObject* pin = <PyObject*>queue
    Py_INCREF(queue)
    queue.users += 1
    try:
        result = function(argument, queue.handle)
        queue.queued += is_work  # Under the pin, so that a close in another thread sees it.
        return result
    finally:
        unpin(&pin, 1)


def take_pooled(Span buffer not None, device, length, Pinnable queue not None):
    return take(buffer, device, length, queue)


def take_typed(type kind not None, device, shape, dtype, Pinnable queue not None):
    cdef Shelf shelf = queue.shelf
    known = shelf.numbers.get(dtype) if shelf is not None and isinstance(dtype, DTYPE) else None
    if known is None:
        return None
    cdef tuple extents = shape if type(shape) is tuple else (shape,)
    dtype, length, element = <tuple>known
    for extent in extents:
        if type(extent) is not int or extent <= 0:
            return None
        length *= extent
    cdef Span buffer = Span.__new__(kind)
    if not take(buffer, device, length, queue):
        return None
    buffer._dtype, buffer._shape, buffer._element = dtype, extents, element
    return buffer


cdef bint take(Span buffer, device, length, Pinnable queue) except -1:
    cdef Shelf shelf = queue.shelf
    cdef int overflow
    # First, as it runs Python code, during which another thread could close the stream.
    if shelf is None or device._context is not queue.context:
        return False
    if queue.closed or shelf.caution.count or shelf.holds:
        return False
    cdef int64_t size = PyLong_AsLongLongAndOverflow(length, &overflow) if type(length) is int else 0
    if size <= 0:
        return False
    cdef Pinnable memory = shelf.spares.pop(length, None)
    if memory is None:
        try:
            address = call_on(queue, shelf.take, length, True)
        except MemoryError:
            return False
        memory = Pinnable.__new__(shelf.kind)
        memory.context, memory.handle, memory.queues = queue.context, address, (queue,)
        memory._free, memory.length = [shelf.free], size
    else:
        queue.queued += 1
    buffer._device, buffer._resource, buffer._context = device, memory, queue.context
    buffer._address, buffer._length, buffer._element = memory.handle, size, shelf.element
    buffer._owner = buffer._dtype = buffer._shape = None
    buffer._closed = False
    return True


cdef inline Pinnable only_stream(Pinnable memory):
    """Return the stream, if no other has used the memory and it can take it back now."""
    if not memory.length or memory.users or len(memory.queues) != 1 or memory.exported:
        return None
    cdef Pinnable queue = memory.queues[0]
    return None if queue.closed or (<Shelf>queue.shelf).caution.count or not memory._free else queue


cpdef bint return_pooled(Pinnable memory) except -1:
    cdef Pinnable queue = only_stream(memory)
    if queue is None or not (<Shelf>queue.shelf).backend.alive:
        return False
    del memory._free[0]
    memory.closed = True
    call_on(queue, (<Shelf>queue.shelf).give_back, memory.handle, False)
    return True


cdef inline bint shelve(Pinnable memory, Shelf shelf) except -1:
    length = memory.length
    if memory.length > shelf.spare_bytes or length in shelf.spares:
        return False
    shelf.spares[length] = memory
    if len(shelf.spares) > MOST_SPARES:
        del shelf.spares[next(iter(shelf.spares))]  # Its finalizer frees it.
    return True


def close_pooled(Span buffer not None):
    # A view, a graph or a call in another thread would count, and must see the memory closed.
    cdef bint unshared = Py_REFCNT(<PyObject*>buffer._resource) == 1
    cdef Pinnable memory = buffer._resource
    cdef Pinnable queue = only_stream(memory)
    if queue is None:
        return False
    cdef Shelf shelf = queue.shelf
    if not unshared:
        return return_pooled(memory)
    buffer._resource = shelf.nothing  # First, as shelving may let other threads run.
    if not shelve(memory, shelf):
        buffer._resource = memory
        return return_pooled(memory)
    return True


cdef inline int shelve_dropped(Pinnable memory) except -1:
    """Keep the memory of a buffer that is being collected. This calls no driver itself."""
    # The cycle collector may have emptied any of these.
    if memory.closed or not memory.queues or (<Pinnable>memory.queues[0]).shelf is None:
        return 0
    cdef Shelf shelf = (<Pinnable>memory.queues[0]).shelf
    return shelf.caution is not None and only_stream(memory) is not None and shelve(memory, shelf)
