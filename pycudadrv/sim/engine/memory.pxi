# Loads, stores and atomic updates in which all threads reach one region, and nothing is amiss.
# Any other is handed to Python untouched.

cpdef enum Verb:
    LOAD, STORE, UPDATE

cdef struct Transfer:
    int64_t verb, size, count  # So many elements of that size.
    int64_t address  # A row. The sum of it and `offset` is cut by `wrap`, and `bias` is added.
    Cell offset, wrap, bias
    int64_t uniform  # Whether the row is the same in all threads.
    int64_t strong
    int64_t rows  # In `lists`: one for each element; or an update's result and its two operands.
    Primitive in_shared, elsewhere

cdef struct Binding:
    # The region that a transfer has reached before, and what the observer asked for there.
    Cell base, first, span  # An access may start at `span` addresses from `first`.
    uint8_t* data
    uint8_t* marks
    int64_t lane_stride, block_stride
    bint shared, local
    void* records
    Site site, failed  # The second is for a compare-and-swap that only reads.
    int64_t time
    int64_t* polls
    # All its bytes are known to be set while `Memory.epoch` is this; see `reads_only_set_bytes`.
    int64_t set_in, credit, length

cdef struct Owned:
    uint8_t* data
    uint8_t* marks
    void* records
    Index size

cdef enum:
    # As in `regions.py`.
    GARBAGE = 0xCD
    GLOBAL_BITS = 46
    GLOBAL_WINDOW_BITS = 36
    WINDOW_BITS = 20

    WIDEST = 32  # The bytes of an access that the spare rows have room for.
    WAYS = 2  # Kernels often swap two buffers.


cdef enum Pattern:
    BAD, SCATTERED, IN_A_ROW


cdef VectorisedInt locate(
    int64_t* offsets, const Cell* addresses, const Transfer* t, const Binding* b, Index n
) noexcept nogil:
    cdef Cell offset = t.offset, wrap = t.wrap, bias = t.bias - b.first, last = b.span - 1
    cdef Cell size = t.size * t.count, start = b.first - b.base, next = addresses[0]
    cdef Cell at, outside = 0, apart = 0
    cdef Index i
    for i in range(n):
        at = (addresses[i] + offset & wrap) + bias
        outside |= at | last - at
        offsets[i] = at + start
        apart |= addresses[i] - next
        next += size
    if outside & TOP or (apart | b.base + offsets[0]) & size - 1:
        return BAD
    return SCATTERED if apart or <Cell>(offsets[n - 1] - offsets[0]) != (n - 1) * size else IN_A_ROW


cdef Vectorised add_rows(
    int64_t* offsets, const Cell* rows, uint32_t stride, Index n
) noexcept nogil:
    cdef Index i
    for i in range(n): offsets[i] += <Cell><uint32_t>rows[i] * stride


cdef inline void load_sized(
    Cell* d, const uint8_t* data, const int64_t* offsets, int64_t size, Index n, bint in_a_row
) noexcept nogil:
    cdef Index i
    if in_a_row:
        data += offsets[0]
        for i in range(n): d[i] = read_cell(data + i * size, size)
    else:
        for i in range(n): d[i] = read_cell(data + offsets[i], size)


cdef Vectorised load_cells(
    Cell* d, const uint8_t* data, const int64_t* offsets, int64_t size, Index n, bint in_a_row
) noexcept nogil:
    if size == 4: load_sized(d, data, offsets, 4, n, in_a_row)
    elif size == 8: load_sized(d, data, offsets, 8, n, in_a_row)
    elif size == 2: load_sized(d, data, offsets, 2, n, in_a_row)
    else: load_sized(d, data, offsets, 1, n, in_a_row)


cdef inline void store_sized(
    uint8_t* data, const int64_t* offsets, int64_t step, const Cell* values, int64_t size, Index n
) noexcept nogil:
    cdef Index i
    if step == size:
        for i in range(n): write_cell(data + i * size, size, values[i])
    elif step:
        for i in range(n): write_cell(data + i * step, size, values[i])
    else:
        for i in range(n): write_cell(data + offsets[i], size, values[i])


cdef Vectorised store_cells(
    uint8_t* data, const int64_t* offsets, int64_t step, const Cell* values, int64_t size, Index n
) noexcept nogil:
    """They go `step` bytes apart, or if that is 0, to the offsets."""
    if size == 4: store_sized(data, offsets, step, values, 4, n)
    elif size == 8: store_sized(data, offsets, step, values, 8, n)
    elif size == 2: store_sized(data, offsets, step, values, 2, n)
    else: store_sized(data, offsets, step, values, 1, n)


cdef inline bint is_set(const uint8_t* marks, Index size) noexcept nogil:
    return marks[0] == 0xFF and not memcmp(marks, marks + 1, size - 1)


cdef inline bint are_set(
    const uint8_t* marks, const int64_t* offsets, int64_t size, Index n
) noexcept nogil:
    cdef Index i
    cdef int64_t at = 0, width = min(size, 8)
    cdef Cell common = ~<Cell>0
    if size == 4:
        for i in range(n): common &= read_cell(marks + offsets[i], 4)
        return common == 0xFFFFFFFFU
    while at < size:
        for i in range(n): common &= read_cell(marks + at + offsets[i], width)
        at += 8
    return common == ~<Cell>0 >> 64 - 8 * width


cdef inline void mark_set(
    uint8_t* marks, const int64_t* offsets, int64_t size, Index n
) noexcept nogil:
    cdef Index i
    cdef int64_t at = 0
    while at < size:
        for i in range(n): write_cell(marks + at + offsets[i], min(size, 8), ~<Cell>0)
        at += 8


cdef class Memory(Lanes):
    cdef const Transfer* transfers
    cdef Binding* bindings
    cdef list bound  # What each binding points into, with the region first.
    cdef dict own  # The shared and local regions, each with what its `Owned` points into.
    cdef Growing owned
    cdef int64_t restarts
    cdef bint in_part  # Whether the frame is for now only those that reach one region.
    cdef bint in_a_row  # Whether the transfer at hand has each thread just after the one before.

    cdef int set_up_memory(self, code) except -1:
        self.transfers = <Transfer*>start_of(code.transfers, 0)
        self.bound, self.own = [None] * (WAYS * code.transfer_count), {}
        self.bindings = <Binding*>allocate(len(self.bound) * sizeof(Binding))
        return 0

    def __dealloc__(self):
        PyMem_RawFree(self.bindings)
        PyMem_RawFree(self.owned.data)

    def unbind(self):
        self.own.clear()
        self.owned.used = 0
        memset(self.bindings, 0, len(self.bound) * sizeof(Binding))

    cdef void reset_memory(self) noexcept nogil:
        self.restarts += 1
        cdef Owned* each = <Owned*>self.owned.data
        cdef Index at
        for at in range(self.owned.used // sizeof(Owned)):
            memset(each[at].data, GARBAGE, each[at].size)
            if each[at].marks:
                memset(each[at].marks, 0, each[at].size)
            if each[at].records:
                (<Records>each[at].records).clear()

    cdef int bind(self, Index number, int64_t address) except -1 with gil:
        """Put the region at an address first among an operation's bindings. 0 if there is none."""
        cdef Index at = WAYS * self.operations[number].a
        cdef const Transfer* t = self.transfers + self.operations[number].a
        cdef Binding b
        found = self.host.bind(number, address)
        if found is None:
            return 0
        region, low, high, records, sites, polls = found
        data, marks, space = region.data, region.written, region.space
        memset(&b, 0, sizeof(Binding))
        b.shared, b.local = space == "shared", space == "local"
        b.block_stride = region.stride if b.shared and self.size > self.stride else 0
        b.lane_stride = region.stride if b.local else 0
        # A block from alloca has rows only up to its last thread's.
        cdef int64_t extent = high + b.lane_stride * (self.size - 1)
        extent += b.block_stride * self.block_of[self.size - 1]
        if low < 0 or not t.size * t.count <= min(high - low, <int>WIDEST) or len(data) < extent:
            return 0
        b.base, b.first, b.span = region.base, region.base + low, high - low - t.size * t.count + 1
        b.data, b.length, b.set_in = <uint8_t*>start_of(data, extent), extent, -1
        b.marks = NULL if marks is None else <uint8_t*>start_of(marks, len(data))
        if records is not None:
            b.records = <void*><Records?>records
            b.site = (<Site*>start_of(sites[0], sizeof(Site)))[0]
            b.failed = (<Site*>start_of(sites[len(sites) - 1], sizeof(Site)))[0]
            b.polls = NULL if polls is None else numbers(polls, 2 * self.size)
        if (b.shared or b.local) and region not in self.own:
            self.own[region] = data, marks, records
            (<Owned*>append(&self.owned, sizeof(Owned)))[0] = (
                Owned(b.data, b.marks, b.records, len(data))
            )
        self.bindings[at + 1], self.bindings[at] = self.bindings[at], b
        self.bound[at + 1], self.bound[at] = self.bound[at], (region, data, marks, records, polls)
        return 1

    cdef int transfer_in_python(self, Index number) except -1 with gil:
        self.host.transfer(number, self.frame_for_python())
        return 0

    cdef int report_collisions(
        self, Index number, Binding* b, Site* site, Touch* t
    ) except -1 with gil:
        self.frame_for_python()
        lanes = np.frombuffer((<char*>t.lanes)[: 8 * t.count], np.int64)
        region = self.bound[b - self.bindings][0]
        self.host.collide(region, site.number, t.time, lanes, self.recorder.take_collisions())
        return 0

    cdef int note(self, Index number, Binding* b, Site* site, Touch* touch) except -1 nogil:
        """Record an access. Plain ones of one site share a time, until anything may order them."""
        cdef const Transfer* t = self.transfers + self.operations[number].a
        cdef Index i
        if t.strong or b.time <= self.clock.sealed:
            b.time = self.clock.advance(site.number, site.stores)
        touch.time = b.time
        self.recorder.consecutive = self.all_lanes + self.low
        if t.strong:
            self.clock.seal()
        if b.shared and t.verb == LOAD:
            self.recorder.read_shared(<Records>b.records, site, touch)
        else:
            self.recorder.record(<Records>b.records, site, touch)
        if self.recorder.collisions.used:
            self.report_collisions(number, b, site, touch)
        for i in range(touch.count if b.polls else 0):
            b.polls[touch.lanes[i]] = b.base + touch.offsets[i]
            b.polls[self.size + touch.lanes[i]] = (
                touch.time << TIME_SHIFT | self.recorder.thread[touch.lanes[i]]
            )
        return 0

    cdef int transfer(self, Index number) except -1 nogil:
        cdef const Transfer* t = self.transfers + self.operations[number].a
        cdef Binding* b = self.bindings + WAYS * self.operations[number].a
        cdef const Cell* addresses = self.gathered(t.address, 1)
        cdef Cell first = (addresses[0] + t.offset & t.wrap) + t.bias
        cdef int64_t* offsets = <int64_t*>self.spare
        cdef Index i, n = self.count
        if self.observed and t.strong:  # It may carry a release, which for other waves is global.
            if self.recorder.fenced or (self.clock.flagged and first >> GLOBAL_BITS):
                return self.transfer_in_python(number)
        if first - b.first >= b.span:
            if first - b[1].first < b[1].span:
                b += 1
            elif not self.bind(number, first):
                return self.transfer_in_python(number)
        if t.uniform and t.verb == LOAD and not (b.records or b.block_stride or b.lane_stride):
            n = 1
        cdef int pattern = locate(offsets, addresses, t, b, n)
        if pattern == BAD:
            return (
                self.transfer_in_python(number) if self.in_part else self.transfer_by_region(number)
            )
        if b.lane_stride:
            add_rows(offsets, <const Cell*>self.lanes(), b.lane_stride, n)
        elif b.block_stride:
            add_rows(offsets, self.gathered(self.row_count + 3, 2), b.block_stride, n)
        cdef Touch touch = Touch(0, t.size * t.count, n, self.lanes(), offsets, NULL, NULL)
        self.in_a_row = pattern == IN_A_ROW and not (b.lane_stride or b.block_stride)
        if b.marks and t.verb != STORE and not self.reads_only_set_bytes(b, &touch):
            return self.transfer_in_python(number)
        if self.observed and self.waiters and b.records:
            self.set_lanes(self.recorder.worked_time, self.clock.time + 1)
            self.clock.seal()
        if self.observed and t.strong and t.verb != STORE:
            for i in range(self.count):
                self.recorder.acquired_time[self.lanes()[i] >> 5] = self.clock.time
            self.clock.seal()
        if t.verb == LOAD:
            return self.load(number, t, b, &touch)
        if t.verb == STORE:
            return self.store(number, t, b, &touch)
        return self.update(number, t, b, &touch)

    cdef inline Cell address_of(self, const Transfer* t, int64_t lane) noexcept nogil:
        return (self.row(t.address)[lane] + t.offset & t.wrap) + t.bias

    cdef int transfer_by_region(self, Index number) except -1 nogil:
        """Take the threads of one window after another, if they are not all in one."""
        cdef const Transfer* t = self.transfers + self.operations[number].a
        cdef uint32_t* whole = <uint32_t*>self.spare_row(SPARE_ROWS - 2)
        cdef uint32_t* rest = whole + self.warps
        cdef const int64_t* lanes
        cdef Cell first
        cdef Index i, others = 1
        cdef int bits
        memcpy(whole, self.mask, 4 * self.warps)
        self.in_part = True
        while others:
            first, lanes, others = self.address_of(t, self.low), self.lanes(), 0
            bits = GLOBAL_WINDOW_BITS if first >> GLOBAL_BITS else WINDOW_BITS
            memset(rest, 0, 4 * self.warps)
            for i in range(self.count):
                if (self.address_of(t, lanes[i]) ^ first) >> bits:
                    rest[lanes[i] >> 5] |= 1U << (lanes[i] & 31)
                    others += 1
            for i in range(self.warps): self.mask[i] &= ~rest[i]
            self.list_frame()
            self.transfer(number)
            memcpy(self.mask, rest if others else whole, 4 * self.warps)
            self.list_frame()
        self.in_part = False
        return 0

    cdef inline bint reads_only_set_bytes(self, Binding* b, const Touch* touch) noexcept nogil:
        """A look at the whole region, now and then, spares one for each thread.

        Bytes become unset only in Python, which counts as a new epoch, or for new blocks.
        """
        cdef int64_t epoch = self.clock.epoch + (self.restarts if b.shared or b.local else 0)
        if b.set_in == epoch:
            return True
        if self.in_a_row:
            return is_set(b.marks + touch.offsets[0], touch.size * touch.count)
        b.credit += 16 * touch.count
        if b.credit > b.length:
            b.credit = -b.length
            if is_set(b.marks, b.length):
                b.set_in, b.credit = epoch, 0
                return True
        return are_set(b.marks, touch.offsets, touch.size, touch.count)

    cdef inline int load(
        self, Index number, const Transfer* t, Binding* b, Touch* touch
    ) except -1 nogil:
        cdef int64_t element, row
        cdef bint in_a_row = self.in_a_row and t.count == 1
        cdef const uint8_t* data
        if b.records:
            self.note(number, b, &b.site, touch)
        for element in range(t.count):
            row, data = self.lists[t.rows + element], b.data + element * t.size
            if touch.count < self.count:
                self.set_lanes(<int64_t*>self.row(row), read_cell(data + touch.offsets[0], t.size))
            elif self.dense:
                load_cells(
                    self.row(row) + self.low, data, touch.offsets, t.size, touch.count, in_a_row
                )
            else:
                load_cells(self.spare_row(1), data, touch.offsets, t.size, touch.count, in_a_row)
                self.scatter(row, self.spare_row(1))
        return 0

    cdef inline int store(
        self, Index number, const Transfer* t, Binding* b, Touch* touch
    ) except -1 nogil:
        cdef Index n = touch.count
        cdef int64_t element, width = touch.size, step = width if b.records or self.in_a_row else 0
        cdef const int64_t* offsets = touch.offsets
        cdef uint8_t* to = b.data + offsets[0] if self.in_a_row else b.data
        if b.records:  # The recorder carries it out.
            to = <uint8_t*>self.spare_row(4)
        for element in range(t.count):
            store_cells(
                to, offsets, step, self.gathered(self.lists[t.rows + element], 1), t.size, n
            )
            to += t.size
        if b.marks and self.in_a_row:
            memset(b.marks + offsets[0], 0xFF, n * width)
        elif b.marks:
            mark_set(b.marks, offsets, width, n)
        self.clock.count(True, not b.local)
        if b.records:
            touch.data, touch.stored = b.data, <uint8_t*>self.spare_row(4)
            self.note(number, b, &b.site, touch)
        return 0

    cdef int update(
        self, Index number, const Transfer* t, Binding* b, Touch* touch
    ) except -1 nogil:
        cdef const int64_t* rows = self.lists + t.rows
        cdef const Cell* operands = self.gathered(rows[1], 1)
        cdef const Primitive* primitive = &t.in_shared if b.shared else &t.elsewhere
        cdef Cell* found = self.spare_row(3)
        cdef int64_t* lanes = <int64_t*>self.spare_row(4)
        cdef int64_t* offsets = <int64_t*>self.spare_row(5)
        cdef Index i, failed
        cdef Touch some = touch[0]
        update_cells(
            primitive, b.data, t.size, touch.offsets, operands, self.gathered(rows[2], 2), found,
            touch.count, self.clock,
        )
        if b.records and primitive.code != CAS:
            self.note(number, b, &b.site, touch)
        for failed in range(2 if b.records and primitive.code == CAS else 0):
            some.count, some.lanes, some.offsets = 0, lanes, offsets
            for i in range(touch.count):
                lanes[some.count], offsets[some.count] = touch.lanes[i], touch.offsets[i]
                some.count += (found[i] != operands[i]) == failed
            if some.count:
                self.note(number, b, &b.failed if failed else &b.site, &some)
        self.scatter(rows[0], found)
        return 0
