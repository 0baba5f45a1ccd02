# Keeps what work has borrowed until that work is done.

cdef enum:
    MOST_OPEN_HOLDS = 64


@cython.final
cdef class Hold:
    cdef public object things, marker

    def __init__(self, things):
        self.things = things


cdef inline int hold(StreamState stream, owner) except -1:
    """Keep `owner` until the work so far is done. No event is spent while others keep it too."""
    if stream.open_hold is None:
        stream.open_hold = [owner]
        stream.context.releases.holders[stream] = None
        return 0
    for each in stream.open_hold:
        if each is owner:
            return 0
    stream.open_hold.append(owner)
    return 0


cdef inline bint has_abandoned(list owners) noexcept:
    cdef Py_ssize_t index
    for index in range(len(owners)):
        if Py_REFCNT(PySequence_Fast_ITEMS(owners)[index]) == 1:
            return True
    return len(owners) >= MOST_OPEN_HOLDS


# PyTorch's `resize_` frees a storage's memory whoever holds it. Only `record_stream` delays the
# reuse, and that needs a stream that is never destroyed or captured: one that just follows ours.

cdef inline list needing_guard(StreamState stream, LibraryState library, given, list found):
    if not library.has_storage or stream.context.gpu < 0:
        return found
    if follows_anyway(stream, library.ask_stream(stream.context.gpu)):
        return found
    return [library, given] if found is None else found + [given]


cdef int guard(StreamState stream, list found) except -1:
    handle, theirs = stream.guard or found[0].guard_for(stream)
    if not stream.context.driver().follow(stream.raw_handle, handle):
        for tensor in found[1:]:
            tensor.record_stream(theirs)
    return 0
