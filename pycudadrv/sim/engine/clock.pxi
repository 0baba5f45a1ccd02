# What all the waves of a launch count together.

cdef int too_long() except -1 with gil:
    raise OverflowError("the launch has more barriers and atomics than strict mode can follow")


@cython.final
cdef class Clock:
    cdef public int64_t progress, effects
    cdef public bint flagged
    cdef int64_t time
    cdef int64_t epoch  # Counts the calls of Python.
    # Accesses up to this time may have been ordered before something, so later ones need another.
    cdef int64_t sealed
    cdef Growing sites  # An int32_t for each time from 1: twice its site, plus 1 for a store.

    def __dealloc__(self):
        PyMem_RawFree(self.sites.data)

    cdef inline void count(self, bint effect, bint progress) noexcept nogil:
        self.effects += effect
        self.progress += progress

    cdef inline int64_t seal(self) noexcept nogil:
        self.sealed = self.time
        return self.time

    cdef int64_t advance(self, int64_t site, bint stores) except -1 nogil:
        if self.time >= 0x7FFFFFFF:
            too_long()
        (<int32_t*>append(&self.sites, 4))[0] = 2 * site + stores
        self.time += 1
        return self.time

    cdef inline bint stored_at(self, int64_t time) noexcept nogil:
        return (<int32_t*>self.sites.data)[time - 1] & 1

    @property
    def now(self):
        return self.seal()

    def tick(self, int64_t site, bint stores):
        self.advance(site, stores)
        return self.seal()

    def site_at(self, int64_t time):
        if not 0 < time <= self.time:
            raise IndexError(time)
        return (<int32_t*>self.sites.data)[time - 1] >> 1
