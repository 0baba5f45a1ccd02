# Counts what runs, into the arrays of a `Meter`. `meter.py` makes them, and explains them.

cdef struct BlockCounts:
    int64_t lanes, warps, idle, splits

cdef struct AddressForm:
    int64_t row
    Cell offset, wrap, bias

cdef struct Probe:
    int64_t size, rules
    AddressForm address, target
    int64_t length  # A row: lanes that have 0 there take no part. Or -1.

cdef struct Watch:
    # What to count of one operation.
    int64_t probe  # Or -1.
    Cell signs, carry  # For `nan_bits`; 0 unless it may make a NaN.

cdef struct Sample:
    # One warp's access.
    int64_t lanes, space
    Cost cost
    Cell[32] addresses


cdef inline Cell nan_bits(Cell x, const Watch* w) noexcept nogil:
    """Return the sign bit of each number in a cell that is NaN, into which its size carries."""
    return (x & ~w.signs) + w.carry & w.signs


cdef VectorisedInt has_nan(const Cell* row, const Watch* w, Index n) noexcept nogil:
    cdef Cell found = 0, sizes = ~w.signs, carry = w.carry
    cdef Index i
    for i in range(n): found |= (row[i] & sizes) + carry
    return found & w.signs != 0


cdef VectorisedInt is_shifted(
    const Cell* row, const Cell* before, uint32_t lanes, Cell distance
) noexcept nogil:
    cdef Cell apart = 0
    cdef Index i
    if lanes == 0xFFFFFFFFU:
        for i in range(32): apart |= row[i] - before[i] ^ distance
    else:
        for i in range(32):
            apart |= pick(lanes & LANE_BITS[i] != 0, row[i] - before[i] ^ distance, 0)
    return apart == 0


cdef inline Cell address_in(const AddressForm* place, Cell cell) noexcept nogil:
    return (cell + place.offset & place.wrap) + place.bias


cdef VectorisedInt addresses_in(
    Cell* to, const AddressForm* place, const Cell* row, uint32_t lanes
) noexcept nogil:
    """Return whether those lanes may reach several spaces."""
    cdef AddressForm own = place[0]
    cdef Cell first = address_in(place, row[lowest_bit(lanes)]), apart = 0
    cdef Index i
    for i in range(32):
        to[i] = address_in(&own, row[i])
        apart |= pick(lanes & LANE_BITS[i] != 0, to[i] ^ first, 0)
    return apart >> 40 != 0


cdef class Metered(Memory):
    cdef object meter
    cdef BlockCounts* block_counts  # NULL unless there is a meter.
    cdef bint detailed  # Whether it counts more than the lanes that run each block.
    cdef bint probing  # Likewise, but not while an observer tries a step again.
    cdef const Watch* watches
    cdef const Probe* probes
    cdef Cost* costs
    cdef Sample* worst
    cdef Sample* latest  # Its addresses are as the register had them.
    cdef int64_t* nans
    # By lane: 1 more than the operation that made its last NaN, until that is stored.
    cdef int64_t* unstored
    cdef bint any_unstored

    def measure(self, meter):
        self.meter, self.detailed = meter, meter.probes is not None
        self.block_counts = <BlockCounts*>start_of(meter.blocks, 0)
        if not self.detailed:
            return
        cdef Index count = len(meter.probes.sites)
        self.watches = <Watch*>start_of(meter.probes.watches, 0)
        self.probes = <Probe*>start_of(meter.probes.table, count * sizeof(Probe))
        self.costs = <Cost*>start_of(meter.costs, count * SPACES * sizeof(Cost))
        self.worst = <Sample*>start_of(meter.worst, count * sizeof(Sample))
        self.latest = <Sample*>start_of(meter.probes.latest, count * sizeof(Sample))
        self.nans, self.probing = numbers(meter.nans, 0), True
        self.unstored = <int64_t*>allocate(8 * self.size)

    def __dealloc__(self):
        PyMem_RawFree(self.unstored)

    cdef void count_block(self, int64_t rank, Index threads) noexcept nogil:
        cdef BlockCounts* counts = self.block_counts + rank
        cdef Index warp, first
        cdef uint32_t bits
        cdef bint repeats
        counts.lanes += self.count
        if not self.detailed:
            return
        if self.dense and not (self.low | self.high) & 31:
            counts.warps += self.count >> 5
            return
        for warp in range(self.low >> 5, (self.high + 31) >> 5):
            bits = self.mask[warp]
            counts.warps += bits != 0
            # A warp's first lanes alone are the end of some data, which has to end somewhere;
            # but not if they are few, and the warp before has the same ones.
            first = 32 * warp % self.stride
            repeats = 0 < bits <= 0xFF and first and self.mask[warp - 1] == bits
            if bits == 1 or bits & bits + 1 or repeats:
                counts.idle += min(threads - first, 32) - count_ones(bits)

    cdef void count_splits(self, int64_t rank, const uint32_t* taken) noexcept nogil:
        cdef Index warp
        for warp in range(self.low >> 5, (self.high + 31) >> 5):
            self.block_counts[rank].splits += taken[warp] != 0 and taken[warp] != self.mask[warp]

    cdef void count_access(self, int64_t number) noexcept nogil:
        """Most warps repeat the last one's pattern at another place, and so cost the same."""
        cdef const Probe* probe = self.probes + number
        cdef Sample* latest = self.latest + number
        cdef const Cell* row
        cdef Cell distance, address
        cdef uint32_t lanes
        cdef Index warp
        cdef int first
        cdef Cost* total
        for warp in range(self.low >> 5, (self.high + 31) >> 5):
            lanes, row = self.mask[warp], self.row(probe.address.row) + 32 * warp
            if probe.length >= 0:
                flagged(&lanes, self.row(probe.length) + 32 * warp, &lanes, 1)
            if not lanes:
                continue
            first = lowest_bit(lanes)
            distance, address = row[first] - latest.addresses[first], row[first]
            if (
                lanes == latest.lanes
                and not distance & (31 if latest.space == GLOBAL else 3)
                and space_at(address_in(&probe.address, address)) == latest.space
                and is_shifted(row, latest.addresses, lanes, distance)
                and self.costs[SPACES * number + latest.space].requests  # For `worst`.
            ):
                total = self.costs + SPACES * number + latest.space
                total.requests += latest.cost.requests
                total.actual += latest.cost.actual
                total.least += latest.cost.least
            else:
                self.count_request(number, warp, lanes)

    cdef void count_request(self, int64_t number, Index warp, uint32_t lanes) noexcept nogil:
        cdef const Probe* probe = self.probes + number
        cdef const Cell* row = self.row(probe.address.row) + 32 * warp
        cdef Sample* worst = self.worst + number
        cdef Sample* latest = self.latest + number
        cdef Cell[32] addresses, targets
        cdef uint32_t left = lanes, part
        cdef int space, lane
        cdef Cost cost
        cdef Cost* total
        cdef bint mixed = addresses_in(addresses, &probe.address, row, lanes)
        if probe.rules & BYPASS:
            addresses_in(targets, &probe.target, self.row(probe.target.row) + 32 * warp, lanes)
        while left:  # Generic addresses may lead to several spaces.
            space, part = space_at(addresses[lowest_bit(left)]), left
            for lane in range(32 if mixed else 0):
                part &= ~(<uint32_t>(space_at(addresses[lane]) != space) << lane)
            left &= ~part
            if space == GLOBAL:
                global_cost(&cost, addresses, targets, part, probe.size, probe.rules)
            elif space == LOCAL:
                local_cost(&cost, addresses, part, probe.size)
            elif space == SHARED:
                shared_cost(&cost, addresses, part, probe.size, probe.rules)
            else:
                continue
            total = self.costs + SPACES * number + space
            total.requests += cost.requests
            total.actual += cost.actual
            total.least += cost.least
            if not worst.lanes or cost.actual - cost.least > worst.cost.actual - worst.cost.least:
                worst.lanes, worst.space, worst.cost = part, space, cost
                memcpy(worst.addresses, addresses, sizeof(addresses))
            if part == lanes and not probe.rules & BYPASS:
                latest.lanes, latest.space, latest.cost = lanes, space, cost
                memcpy(latest.addresses, row, sizeof(addresses))

    cdef inline void forget_nans(self) noexcept nogil:
        if self.any_unstored:
            memset(self.unstored, 0, 8 * self.size)
            self.any_unstored = False

    cdef inline void probe_operation(self, Index number) noexcept nogil:
        """For one that is no primitive, before it runs."""
        cdef const Operation* op = self.operations + number
        if self.watches[number].probe >= 0:
            self.count_access(self.watches[number].probe)
        if self.any_unstored and op.primitive.code == MEMORY and self.transfers[op.a].verb != LOAD:
            self.set_lanes(self.unstored, 0)

    cdef inline void probe_primitive(self, Index number) noexcept nogil:
        """Run it, and count the NaNs that it makes."""
        cdef const Operation* op = self.operations + number
        if op.primitive.code == SELECT and (self.any_unstored or self.watches[number].signs):
            self.count_choices(number)
        elif self.watches[number].signs:
            self.count_nans(number)
            return
        self.run_primitive(op)

    cdef void count_nans(self, Index number) noexcept nogil:
        cdef const Operation* op = self.operations + number
        cdef const Watch* w = self.watches + number
        cdef Index i, lane, low = self.low, span = self.high - low
        cdef const Cell* result = self.row(op.d)
        cdef const Cell* before = self.rows  # Zeros, which stand for any numbers.
        cdef Cell made
        if op.d in (op.a, op.b, op.c) and has_nan(result + low, w, span):
            before = self.spare_row(4)
            memcpy(self.spare_row(4) + low, result + low, 8 * span)
        self.run_primitive(op)
        if not has_nan(result + low, w, span):
            return
        cdef const Cell* a = before if op.a == op.d else self.row(op.a)
        cdef const Cell* b = before if op.b == op.d else self.row(op.b)
        cdef const Cell* c = before if op.c == op.d else self.row(op.c)
        cdef const int64_t* lanes = self.lanes()
        for i in range(self.count):
            lane = lanes[i]
            made = nan_bits(result[lane], w)
            if made & ~(nan_bits(a[lane], w) | nan_bits(b[lane], w) | nan_bits(c[lane], w)):
                self.nans[number] += 1
                self.unstored[lane], self.any_unstored = number + 1, True

    cdef void count_choices(self, Index number) noexcept nogil:
        """Maths functions compute NaNs that they then drop, and choose constant ones."""
        cdef const Operation* op = self.operations + number
        cdef const Watch* own = self.watches + number
        cdef const Watch* maker
        cdef const int64_t* lanes = self.lanes()
        cdef Index i, lane
        cdef Cell chosen, other
        for i in range(self.count):
            lane = lanes[i]
            chosen, other = self.row(op.a)[lane], self.row(op.b)[lane]
            if not self.row(op.c)[lane]:
                chosen, other = other, chosen
            if self.unstored[lane]:
                maker = self.watches + self.unstored[lane] - 1
                if nan_bits(other, maker) and not nan_bits(chosen, maker):
                    self.nans[self.unstored[lane] - 1] -= 1
                    self.unstored[lane] = 0
            if self.row(op.c)[lane] and nan_bits(chosen, own) and not nan_bits(other, own):
                self.nans[number] += 1
                self.unstored[lane], self.any_unstored = number + 1, True
