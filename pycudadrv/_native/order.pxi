# Which stream a piece of work goes to, what it waits for there, and what is held until it is done.
#
# Launches gather their `Uses` argument by argument. All other work comes through `submit`. Both
# then call `order_before`, queue the work, and call `order_after`.

cdef enum:
    MOST_LIBRARIES = 8
    MOST_OPEN_HOLDS = 64

cdef struct Uses:
    PyObject** memories  # Handles. Those that need nothing but their lease may be left out.
    PyObject** arrays  # Other libraries' arrays that have no Handle.
    Py_ssize_t memory_count, array_count
    PyObject* libraries[MOST_LIBRARIES]  # Of all those, in order.
    Word theirs[MOST_LIBRARIES]  # Their current streams.
    int library_count
    bint holds_arrays  # Even on their library's current stream.

cdef object find_libraries
cdef dict imported = sys.modules


@cython.final
cdef class Hold:
    cdef public object things, marker

    def __init__(self, things):
        self.things = things


cdef class DeviceState:
    cdef public object backend, ordinal, releases
    cdef public StreamState default_stream, setup_stream
    cdef public ImplicitOrderState implicit_order
    cdef public PlainCache cache
    cdef public dict streams, named_streams, current_streams, foreign_captures
    cdef public tuple libraries, unseen_libraries
    cdef list active  # The busy streams, among others that have been.
    cdef Py_ssize_t most_active
    cdef int gpu
    cdef Driver known_driver

    def __init__(self, backend, ordinal):
        self.backend, self.ordinal, self.gpu = backend, ordinal, -1 if ordinal is None else ordinal
        self.streams, self.active, self.libraries = {}, [], ()
        self.unseen_libraries = () if ordinal is None else ("torch", "cupy")

    @cython.final
    cdef inline Driver driver(self):
        if self.known_driver is None and self.gpu >= 0:
            self.known_driver = self.backend.native  # This creates the context.
        return self.known_driver

    @cython.final
    cdef Py_ssize_t prune(self) except -1:
        """Leave only the busy streams in `active`, and return their number."""
        cdef StreamState stream
        cdef Py_ssize_t index, count = 0
        for index in range(len(self.active)):
            stream = self.active[index]
            stream.is_active = stream.ticket is not stream.finished and stream in self.streams
            if stream.is_active:
                self.active[count], self.active[index] = stream, self.active[count]
                count += 1
        self.most_active = 2 * count + 16
        if count < len(self.active):
            del self.active[count:]  # Last, as it may run destructors.
        return len(self.active)

    def busy(self):
        self.prune()
        return self.active[:]

    @cython.final
    cdef inline bint has_work(self) except -1:
        """Return whether any stream is busy that later work would not follow anyway."""
        count = self.prune()
        return count > 1 or (count == 1 and self.active[0] is not self.setup_stream)

    @cython.final
    cdef inline tuple known_libraries(self):
        for name in self.unseen_libraries:
            if imported.get(name) is not None:
                find_libraries(self)
                break
        return self.libraries

    def running_libraries(self):
        return self.known_libraries()

    def capturing_stream(self):
        return capturing_stream(self, None)

    def stream_for(self, arguments):
        cdef Uses uses
        uses.library_count = 0
        add_libraries_among(self, &uses, arguments)
        return stream_for(self, &uses)


cdef class StreamState(Handle):
    cdef public object finished, cache, holds
    cdef public StreamState place
    cdef public bint is_transient
    cdef object ticket, setup_ticket  # The second is that of the setup work that it follows.
    cdef list open_hold  # What has no `Hold` yet.
    cdef bint is_active

    @property
    def queued(self):
        return self.ticket

    @queued.setter
    def queued(self, ticket):
        self.ticket = ticket
        activate(self)

    def seal(self):
        if self.open_hold:
            hold = Hold(self.open_hold)
            self.holds.append(hold)
            self.open_hold = None

    def submit(self, work):
        cdef Uses uses
        cdef Handle memory
        cdef list memories = list(work.uses), leases = [lease_of(self, self.fast)]
        cdef Driver driver = self.context.driver() if self.fast else None
        uses.memories, uses.memory_count = PySequence_Fast_ITEMS(memories), len(memories)
        uses.array_count = uses.library_count = 0
        for memory in memories:
            leases.append(lease_of(memory, self.fast))
            add_libraries_of(self.context, &uses, memory)
        if driver is None or not driver.is_free_to_run(self.handle):
            if graph := self.graph():
                libraries = [<object>uses.libraries[index] for index in range(uses.library_count)]
                return self.record(graph, work, leases[1:], libraries)
            self.allow_shortcuts()
        order_before(self, &uses, False)
        try:
            if work.calls_host:
                return self.queue_holding(work)
            return work.function(*work.arguments, self.handle)
        finally:  # Part of the work may have been queued.
            if work.held is not None and not work.calls_host:
                hold(self, work.held)
            order_after(self, &uses)


cdef inline object lease_of(Handle resource, bint may_be_quick):
    lease = resource.lease
    return lease if may_be_quick and is_open(resource) else resource.acquire()


cdef inline bint is_open(Handle resource) except -1:
    return resource.lease is not None and (
        resource.locate is None or resource.locate() == resource.location)


cdef inline int activate(StreamState stream) except -1:
    if not stream.is_active:
        stream.is_active = True
        stream.context.active.append(stream)
        if len(stream.context.active) > stream.context.most_active:
            stream.context.prune()
    return 0


cdef inline int add_library(DeviceState state, Uses* uses, LibraryState library) except -1:
    cdef int index
    for index in range(uses.library_count):
        if uses.libraries[index] == <PyObject*>library:
            return 0
    if uses.library_count == MOST_LIBRARIES:
        raise library.one_too_many()
    if library not in state.libraries:
        state.libraries += (library,)  # Which also keeps it alive.
    uses.libraries[uses.library_count] = <PyObject*>library
    uses.theirs[uses.library_count] = library.ask_stream(state.gpu)
    uses.library_count += 1
    return 0


cdef inline int add_libraries_of(DeviceState state, Uses* uses, Handle memory) except -1:
    if memory.libraries is not None and memory.context is state:
        for library in memory.libraries:
            add_library(state, uses, library)
    return 0


cdef int add_libraries_among(DeviceState state, Uses* uses, arguments) except -1:
    for given in arguments:
        if state.gpu >= 0 and (library := libraries_by_type.get(type(given))) is not None:
            add_library(state, uses, library)
        elif isinstance(given, RegionOwner):
            add_libraries_of(state, uses, (<RegionOwner>given)._region.memory)
        elif isinstance(given, MapOwner):
            add_libraries_among(state, uses, ((<MapOwner>given)._array,))
        elif isinstance(given, (tuple, dict)):
            add_libraries_among(state, uses, given.values() if isinstance(given, dict) else given)
        elif not (given is None or isinstance(given, (int, float)) or state.gpu < 0):
            if (library := library_of(given)) is not None:
                add_library(state, uses, library)
    return 0


cdef inline StreamState current_stream(DeviceState state, LibraryState library, Word handle):
    if handle == DEFAULT_STREAM:
        return state.default_stream
    cdef StreamState stream = state.current_streams.get(handle)
    return stream if stream is not None and stream.fast else library.current_stream(state)


cdef inline StreamState capturing_stream(DeviceState state, left_out):
    """Return a library's current stream that is being captured, or None."""
    cdef LibraryState library
    cdef Word handle
    for library in state.known_libraries() if state.gpu >= 0 else ():
        if library is not left_out:
            handle = library.ask_stream(state.gpu)
            if handle != DEFAULT_STREAM and state.driver().capture_code(handle) == CAPTURED:
                return current_stream(state, library, handle)
    return None


cdef inline StreamState stream_for(DeviceState state, Uses* uses):
    """Return where work goes that was given no stream."""
    # It would otherwise be left out of that library's graph.
    stream = capturing_stream(state, <object>uses.libraries[0] if uses.library_count == 1 else None)
    if stream is not None:
        return stream
    if uses.library_count:
        return current_stream(state, <LibraryState>uses.libraries[0], uses.theirs[0])
    return state.default_stream


cdef inline bint follows_anyway(StreamState stream, Word theirs) except -1:
    """The driver orders a blocking stream with the default one, both ways."""
    return theirs == <Word>stream.handle or (
        theirs == DEFAULT_STREAM and stream.place is stream.context.default_stream)


cdef inline bint must_admit(StreamState stream, Handle memory) except -1:
    return memory.streams is not None and stream not in memory.streams


cdef inline bint lags_setup(StreamState stream) noexcept:
    cdef StreamState setup = stream.context.setup_stream
    return not (
        setup is None or setup is stream
        or setup.ticket is setup.finished or setup.ticket is stream.setup_ticket)


cdef inline bint is_in_order(StreamState stream, Uses* uses) except -1:
    """Return whether `order_before` has nothing to do."""
    cdef Py_ssize_t index
    for index in range(uses.library_count):
        if not follows_anyway(stream, uses.theirs[index]):
            return False
    for index in range(uses.memory_count):
        if must_admit(stream, <Handle>uses.memories[index]):
            return False
    return (
        (stream.place is None or stream.place is stream.context.implicit_order.head)
        and not lags_setup(stream)
        and not (stream.open_hold is not None and has_abandoned(stream.open_hold)))


cdef bint order_before(StreamState stream, Uses* uses, bint may_give_up) except -1:
    """Make a stream that is not being captured wait for all that its next work must follow.

    With `may_give_up`, return False rather than deal with a library that is capturing.
    """
    cdef DeviceState state = stream.context
    cdef Driver driver = state.driver()
    cdef Handle memory
    cdef Py_ssize_t index
    if not (stream.place is None or stream.place is state.implicit_order.head):
        state.implicit_order.join(stream.place)
    if lags_setup(stream):
        ticket = state.setup_stream.ticket
        if driver.follow(state.setup_stream.handle, stream.handle):
            state.catch_up([state.setup_stream])
        stream.setup_ticket = ticket
    for index in range(uses.memory_count):
        memory = <Handle>uses.memories[index]
        if must_admit(stream, memory):
            stream.admit(memory)
        if memory.context is not state and stream.place is not None:
            stream.follow_peer(memory.context)
    for index in range(uses.library_count):
        if not follows_anyway(stream, uses.theirs[index]):
            if driver is None or driver.follow(uses.theirs[index], stream.handle):
                if may_give_up:
                    return False
                (<object>uses.libraries[index]).precede(stream)
    if stream.open_hold is not None and has_abandoned(stream.open_hold):
        stream.drop_finished()
    return True


cdef inline int note_work(StreamState stream) except -1:
    if Py_REFCNT(<PyObject*>stream.ticket) > 1:  # A ticket that no wait has seen is still new.
        stream.ticket = []
    cdef ImplicitOrderState order = stream.context.implicit_order
    if not (stream.place is None or stream.place is order.head):  # Another thread came between.
        order.head, order.pending[stream.place] = None, []
    return activate(stream)


cdef inline int order_after(StreamState stream, Uses* uses) except -1:
    """Note that work has been queued, hold what it borrows, and make libraries wait for it."""
    cdef Word on = stream.handle, theirs
    cdef Handle memory
    cdef LibraryState library
    cdef Py_ssize_t index
    cdef list guarded = None
    note_work(stream)
    for index in range(uses.memory_count):
        memory = <Handle>uses.memories[index]
        if memory.borrowed and memory.reuse_stream != on:
            hold(stream, lease := memory.lease or memory.lingering())
            if memory.locate is not None and not lease.kept.is_pinned:
                guarded = needing_guard(stream, lease.kept.library, lease.kept.source, guarded)
    for index in range(uses.array_count):
        given = <object>uses.arrays[index]
        if uses.holds_arrays or uses.library_count > 1 or uses.theirs[0] != on:
            library = library_of(given)
            if uses.holds_arrays or library.ask_stream(stream.context.gpu) != on:
                hold(stream, owner_of(library, given))
                guarded = needing_guard(stream, library, given, guarded)
    if guarded is not None:
        guard(stream, guarded)
    for index in range(uses.memory_count):
        memory = <Handle>uses.memories[index]
        if memory.producer is not None and memory.producer != on:
            stream.context.backend.follow(on, memory.producer)
        if memory.context is not stream.context and stream.place is not None:
            stream.lead_peer(memory.context)
    if stream.place is stream:  # Otherwise it is the caller's to wait for.
        for index in range(uses.library_count):
            if uses.theirs[index] != on or stream.context.gpu < 0:
                (<object>uses.libraries[index]).succeed(stream)
    if stream.is_transient and stream.open_hold is not None:
        stream.mark_holds()
    return 0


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
    if not stream.context.driver().follow(stream.handle, handle):
        for tensor in found[1:]:
            tensor.record_stream(theirs)
    return 0
