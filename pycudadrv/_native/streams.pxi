# A device's streams, which of them are busy, and `submit`.

cdef object find_libraries
cdef dict imported = sys.modules


cdef class DeviceState:
    cdef public object backend, ordinal, releases
    cdef public StreamState default_stream, setup_stream
    cdef public ImplicitOrderState implicit_order
    cdef public PlainCache cache
    cdef public dict streams, named_streams, current_streams, foreign_captures
    cdef public tuple libraries, unseen_libraries
    cdef public bint is_cluttered
    cdef list active  # The busy streams, among others that have been.
    cdef Py_ssize_t most_active
    cdef int gpu
    cdef Driver known_driver
    cdef StreamState last_current  # Of `current_streams`; the next launch nearly always needs it.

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
    cdef public Word raw_handle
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
        uses.array_count = uses.library_count = uses.holds_arrays = 0
        for memory in memories:
            leases.append(lease_of(memory, self.fast))
            add_libraries_of(self.context, &uses, memory)
        if driver is None or not driver.is_free_to_run(self.raw_handle):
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
