# Caches of freed blocks, which regions come from and go back to without Python.

cdef enum:
    MOST_POOLED_SPARES = 8
    MOST_PLAIN_SPARES = 256
    # To ask about an event that is not yet reached takes as long as a launch. So a loop gets a few
    # blocks to use in turn, and the event is old by the time that it matters.
    DROPS_BETWEEN_LOOKS = 6
    MOST_MARKED_STREAMS = 8

cdef struct Spare:
    Word size, address
    Word stamp  # For a plain block: which drop it came from.


cdef class BlockCache:
    cdef Driver driver
    cdef StreamState stream
    cdef Handle closed_memory
    cdef Handle idle_record  # Of a closed buffer. Making another would take a microsecond.
    cdef object new_record, Owned
    cdef dict dropped  # The device's table of what Python has yet to release.
    cdef Word element, byte_count, most_bytes
    cdef long thread  # The last to allocate.
    cdef int count, most
    cdef Spare* spares  # The oldest first.

    def __init__(self, StreamState stream, int most, Word most_bytes, element, new_record, Owned):
        self.stream, self.driver = stream, stream.context.driver()
        self.element, self.new_record, self.Owned = element, new_record, Owned
        self.most, self.most_bytes, self.dropped = most, most_bytes, stream.context.releases.dropped
        self.closed_memory = new_record()
        self.closed_memory.lease = None
        self.spares = <Spare*>PyMem_Calloc(most, sizeof(Spare))
        if not self.spares:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_Free(self.spares)

    cdef Spare obtain(self, Word size) except *:
        """Return a block, or one whose address is 0."""

    cdef bint store(self, Handle memory, Word address) except -1:
        """Keep or free a block, or return False if that is for Python to do."""

    @cython.final
    cdef inline Spare remove(self, int index) noexcept:
        cdef Spare spare = self.spares[index]
        self.count, self.byte_count = self.count - 1, self.byte_count - spare.size
        memmove(self.spares + index, self.spares + index + 1, (self.count - index) * sizeof(Spare))
        return spare

    @cython.final
    cdef inline bint has_room(self, Word size) noexcept:
        return self.count < self.most and self.byte_count + size <= self.most_bytes

    @cython.final
    cdef inline bint add(self, Spare spare) noexcept:
        if not self.has_room(spare.size):
            return False
        self.spares[self.count] = spare
        self.count, self.byte_count = self.count + 1, self.byte_count + spare.size
        return True

    @cython.final
    cdef Region take(self, Word size, allocate):
        """Return a region in a block of the cache's, or in a new one from `allocate`."""
        cdef Handle memory = self.idle_record
        cdef Spare spare
        self.idle_record = None
        if memory is None:
            memory = self.new_record()  # First, as other threads may run meanwhile.
        if allocate is not None:
            spare = Spare(size, allocate(size), 0)
        elif not self.stream.fast or not (spare := self.obtain(size)).address:
            self.idle_record = memory
            return None
        self.thread, memory.capacity = PyThread_get_thread_ident(), spare.size
        cdef Region region = Region.__new__(Region)
        region.memory, region.address, region.length = memory, spare.address, size
        region.element, region.cache = self.element, self
        return region

    @cython.final
    cdef bint give_back(self, Region region) except -1:
        """Close a region and its memory, or return False if that is for Python to do."""
        cdef Handle memory = region.memory
        cdef bint is_stored = False
        region.closed, region.cache = True, None
        lease = self.stream.lease
        if self.stream.fast and memory.recyclable and Py_REFCNT(<PyObject*>memory.lease) == 1:
            own_lease, memory.lease = memory.lease, None  # Before the GIL is released.
            try:
                is_stored = self.store(memory, region.address)
            finally:
                if not is_stored:
                    memory.lease = own_lease
                    self.hand_over(memory, region.address)
        else:
            self.hand_over(memory, region.address)
        if is_stored:
            region.memory = self.closed_memory
            # A view or a graph that still has the record must go on seeing it closed.
            if Py_REFCNT(<PyObject*>memory) == 1:
                memory.libraries, memory.shared = None, False
                memory.lease, self.idle_record = own_lease, memory
        return is_stored

    @cython.final
    cdef int hand_over(self, Handle memory, Word address) except -1:
        """Leave a block to Python's runtime, as one whose owner has gone."""
        memory.handle = self.Owned(address)
        memory.handle.live = True
        self.dropped[memory] = None
        return 0

    @cython.final
    cdef int collect(self, Region region) except -1:
        if is_finalizing():
            return 0
        # The collector also runs on the driver's own thread, which must not call the driver.
        region.memory.recyclable &= PyThread_get_thread_ident() == self.thread
        try:
            if not self.give_back(region) or self.dropped:
                self.stream.context.releases.finalize()
        except KeyboardInterrupt:  # A finalizer cannot raise it, so the caller gets it anew.
            PyErr_SetInterrupt()
        return 0


@cython.final
cdef class PooledCache(BlockCache):
    cdef Word handle

    def __init__(self, StreamState stream, Word most_bytes, element, new_record, Owned):
        BlockCache.__init__(
            self, stream, MOST_POOLED_SPARES, most_bytes, element, new_record, Owned)
        self.handle = stream.handle

    def clear(self):
        while self.count and self.evict():
            pass

    cdef bint evict(self) noexcept:
        cdef Spare oldest = self.remove(0)
        if self.driver.free_on(oldest.address, self.handle):
            self.add(oldest)
            return False
        return True

    cdef inline int find(self, Word size) noexcept:
        cdef int index
        for index in range(self.count):
            if self.spares[index].size == size:
                return index
        return -1

    cdef Spare obtain(self, Word size) except *:
        cdef Spare spare = Spare(size, 0, 0)
        lease = self.stream.lease
        if self.find(size) < 0:
            spare.address = self.driver.allocate_on(size, self.handle)
        elif self.driver.is_free_to_run(self.handle) and self.find(size) >= 0:
            spare = self.remove(self.find(size))
        if spare.address:
            self.stream.queued = []
        return spare

    cdef bint store(self, Handle memory, Word address) except -1:
        cdef Spare spare = Spare(memory.capacity, address, 0)
        if spare.size <= self.most_bytes:
            while not self.has_room(spare.size) and self.driver.is_free_to_run(self.handle):
                if not (self.count and self.evict()):
                    break
        return self.add(spare) or not self.driver.free_on(address, self.handle)


@cython.final
cdef class PlainCache(BlockCache):
    cdef readonly Word largest
    # Each block that comes back gets the next stamp. No work uses those up to `ready`, and the
    # events follow all the work that may use those up to `marked`.
    cdef Word stamp, ready, marked
    cdef Word[MOST_MARKED_STREAMS] events
    cdef int event_count
    cdef bint is_asking  # Whether a thread is using the events.

    def __init__(self, StreamState stream, Word most_bytes, element, new_record, Owned):
        BlockCache.__init__(self, stream, MOST_PLAIN_SPARES, most_bytes, element, new_record, Owned)
        self.largest = most_bytes // 4

    def __len__(self):
        return self.count

    def reuse(self, Word size):
        return self.take(size, None)

    def new_block(self, allocate, Word size):
        return self.take(size, allocate)

    def keep(self, handle, Word size):
        if getattr(handle, "live", False):
            self.make_room(size)
            del handle.live
            self.add(Spare(size, handle, 0))

    def clear(self):
        while self.count:
            self.evict()

    cdef int evict(self) except -1:
        cdef Handle memory = self.new_record()
        cdef Spare oldest
        if self.count:
            oldest = self.remove(0)
            memory.capacity, memory.recyclable = oldest.size, False
            self.hand_over(memory, oldest.address)
        return 0

    cdef inline int make_room(self, Word size) except -1:
        while self.count and not self.has_room(size):
            self.evict()
        return 0

    cdef inline int find(self, Word size) noexcept:
        cdef int index
        for index in reversed(range(self.count)):
            # The slack lets nearby sizes share blocks.
            if size <= self.spares[index].size <= size + size // 2 + 256:
                if self.spares[index].stamp <= self.ready:
                    return index
        return -1

    cdef Spare obtain(self, Word size) except *:
        cdef int index = self.find(size)
        if index < 0 and self.ready < self.stamp:
            is_full = self.stamp - self.ready > 2 * DROPS_BETWEEN_LOOKS or not self.has_room(size)
            if is_full or not self.stream.context.has_work():
                self.look_at_work()
                index = self.find(size)
        return Spare(0, 0, 0) if index < 0 else self.remove(index)

    cdef int look_at_work(self) except -1:
        """Find which blocks are ready, without a wait, and mark the work that holds up the rest."""
        cdef DeviceState state = self.stream.context
        if not state.has_work():
            self.ready = self.stamp
        elif not self.is_asking:
            self.is_asking = True
            while self.marked > self.ready:
                if not self.driver.is_reached(self.events[self.event_count - 1]):
                    break
                self.event_count -= 1
                if not self.event_count:
                    self.ready = max(self.ready, self.marked)
            self.is_asking = False
            self.mark_work()
        return 0

    cdef int mark_work(self) except -1:
        cdef StreamState stream
        cdef Word stamp = self.stamp
        cdef list busy = self.stream.context.active[:]
        if self.is_asking or self.marked > self.ready or not 0 < len(busy) <= MOST_MARKED_STREAMS:
            return 0
        self.is_asking, self.event_count = True, 0
        for stream in busy:
            lease = stream.lease
            if lease is None or stream.is_transient or not stream.fast:
                break
            if self.driver.mark(self.events + self.event_count, stream.handle):
                break
            self.event_count += 1
        else:
            self.marked = stamp
        self.is_asking = False
        return 0

    cdef bint store(self, Handle memory, Word address) except -1:
        if memory.shared or self.stream.context.cache is not self:
            return False
        self.make_room(memory.capacity)
        self.stamp += 1
        self.add(Spare(memory.capacity, address, self.stamp))
        if self.marked <= self.ready or self.stamp - self.marked >= DROPS_BETWEEN_LOOKS:
            self.look_at_work()
        return True
