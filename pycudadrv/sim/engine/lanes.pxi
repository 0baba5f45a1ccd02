# A wave's registers, and the frame: those of its threads that are running.
#
# The structs are rows of the tables that `assemble.py` makes, and name registers by their rows.

cdef struct Operation:
    Primitive primitive
    int64_t d, a, b, c  # For MEMORY, `a` is the number of a `Transfer`.

cdef struct Span:
    int64_t start, end

cdef struct Step:
    Span operations
    Span registers  # In `lists`: the numbers by which an observer watches them.

cdef enum:
    SPARE_ROWS = 12  # For gathered operands, offsets and the bytes of a store.
    SPARSE = 8  # Threads that fill less than this share of their span are gathered.
    CALL_COST = 1 << 14  # Of a call of Python, counted as lanes that run an operation.


cdef Cell[32] LANE_BITS = [1 << lane for lane in range(32)]


cdef Vectorised fill(Cell* d, Cell value, Index n) noexcept nogil:
    cdef Index i
    for i in range(n): d[i] = value


cdef VectorisedInt population(const uint32_t* mask, Index warps) noexcept nogil:
    cdef Index warp, count = 0
    for warp in range(warps): count += count_ones(mask[warp])
    return count


cdef Vectorised blend(
    Cell* d, const Cell* values, const uint32_t* mask, Index warps
) noexcept nogil:
    cdef Index warp, i
    cdef Cell bits
    for warp in range(warps):
        bits = mask[warp]
        if bits:
            for i in range(32): d[i] = pick(bits & LANE_BITS[i] != 0, values[i], d[i])
        d += 32
        values += 32


cdef Vectorised flagged(
    uint32_t* to, const Cell* flags, const uint32_t* mask, Index warps
) noexcept nogil:
    cdef Index warp, i
    cdef Cell bits
    for warp in range(warps):
        bits = 0
        if mask[warp]:
            for i in range(32): bits |= pick(flags[i] != 0, LANE_BITS[i], 0)
        to[warp] = bits & mask[warp]
        flags += 32


cdef class Lanes:
    cdef readonly object registers, watched
    cdef Cell* rows
    cdef Index size, warps, stride, pitch
    cdef int64_t first_scratch, row_count
    cdef Clock clock
    cdef readonly Recorder recorder
    cdef bint observed
    cdef uint8_t* flags
    cdef public int64_t watching
    cdef public bint waiters
    cdef readonly int64_t calls
    cdef int64_t work
    cdef object host, tables
    cdef const Operation* operations
    cdef const int64_t* lists
    # The frame, as a bit for each lane and as a list. `dense` if it has all from `low` to `high`.
    cdef uint32_t* mask
    cdef const int64_t* listed
    cdef Index count, low, high
    cdef bint dense
    cdef int64_t* all_lanes
    cdef int64_t* chosen
    cdef int64_t* block_of
    cdef Cell* spare

    cdef int set_up_lanes(self, code, Index blocks, Index stride) except -1:
        cdef Index i, size = blocks * stride
        self.tables, self.size, self.warps, self.stride = code, size, size >> 5, stride
        self.pitch = size + 8  # Rows a power of two apart would push one another out of the cache.
        self.operations = <Operation*>start_of(code.operations, 0)
        self.lists = numbers(code.lists, 0)
        self.first_scratch, self.row_count = code.first_scratch, code.row_count
        whole = np.zeros((self.row_count + SPARE_ROWS + 4) * self.pitch + 8, np.uint64)
        i = -(<Index>cells(whole, 0) >> 3) & 7  # So that rows start at a line of the cache.
        whole = whole[i : len(whole) + i - 8].reshape(-1, self.pitch)
        self.registers, self.rows = whole[: self.row_count, :size], cells(whole, 0)
        self.spare = self.row(self.row_count + 4)
        self.mask = <uint32_t*>self.row(self.row_count)
        self.all_lanes = <int64_t*>self.row(self.row_count + 1)
        self.chosen = <int64_t*>self.row(self.row_count + 2)
        self.block_of = <int64_t*>self.row(self.row_count + 3)
        for i in range(size):
            self.all_lanes[i] = i
        for i in range(blocks):
            fill(<Cell*>self.block_of + i * stride, i, stride)
        cdef Index count = len(code.constants)
        cdef Cell* constants = cells(code.constants, count)
        for i in range(count):
            fill(self.row(i), constants[i], size)
        self.watched = np.zeros(len(code.numbers), np.uint8)
        self.flags = <uint8_t*>start_of(self.watched, 0)
        return 0

    cdef inline Cell* row(self, int64_t number) noexcept nogil:
        return self.rows + number * self.pitch

    cdef inline Cell* spare_row(self, int number) noexcept nogil:
        return self.spare + number * self.pitch

    cdef inline void list_frame(self) noexcept nogil:
        """Make the frame that of `mask`, which is not empty."""
        cdef Index first = 0, last = self.warps - 1
        while not self.mask[first]:
            first += 1
        while not self.mask[last]:
            last -= 1
        self.low = 32 * first + lowest_bit(self.mask[first])
        self.high = 32 * last + bit_length(self.mask[last])
        self.count = population(self.mask + first, last + 1 - first)
        self.dense = self.count == self.high - self.low
        self.listed = self.all_lanes + self.low if self.dense else NULL

    cdef inline const int64_t* lanes(self) noexcept nogil:
        return self.listed if self.listed else self.list_lanes()

    cdef const int64_t* list_lanes(self) noexcept nogil:
        cdef int64_t* to = self.chosen
        cdef Index warp
        cdef uint32_t bits
        for warp in range(self.low >> 5, (self.high + 31) >> 5):
            bits = self.mask[warp]
            while bits:
                to[0] = 32 * warp + lowest_bit(bits)
                bits &= bits - 1
                to += 1
        self.listed = self.chosen
        return self.listed

    cdef int mask_of(self, lanes, uint32_t* mask) except -1:
        cdef Index i, n = len(lanes)
        lanes = np.ascontiguousarray(lanes, np.int64)
        cdef int64_t* given = offsets_within(lanes, n, self.size - 1)
        if not n:
            raise ValueError("a frame needs a thread")
        memset(mask, 0, 4 * self.warps)
        for i in range(n):
            mask[given[i] >> 5] |= 1U << (given[i] & 31)
        return 0

    cdef object frame_for_python(self):
        """Return the lanes, and count the call that they are for."""
        self.calls += 1
        self.clock.epoch += 1
        self.work += CALL_COST
        lanes = np.empty(self.count, np.int64)
        memcpy(numbers(lanes, 0), self.lanes(), 8 * self.count)
        return lanes

    cdef inline const Cell* gathered(self, int64_t number, int spare) noexcept nogil:
        """Return a register with one cell for each thread of the frame."""
        cdef const Cell* source = self.row(number)
        if self.dense:
            return source + self.low
        cdef Cell* to = self.spare_row(spare)
        cdef const int64_t* lanes = self.lanes()
        cdef Index i
        for i in range(self.count): to[i] = source[lanes[i]]
        return to

    cdef inline void scatter(self, int64_t number, const Cell* values) noexcept nogil:
        cdef Cell* to = self.row(number)
        cdef const int64_t* lanes = self.lanes()
        cdef Index i
        if self.dense:
            memcpy(to + self.low, values, 8 * self.count)
        else:
            for i in range(self.count): to[lanes[i]] = values[i]

    cdef inline void set_lanes(self, int64_t* times, int64_t time) noexcept nogil:
        cdef const int64_t* lanes = self.lanes()
        cdef Index i
        if self.dense:
            fill(<Cell*>times + self.low, time, self.count)
        else:
            for i in range(self.count): times[lanes[i]] = time

    cdef inline void run_primitive(self, const Operation* op) noexcept nogil:
        cdef Index low = self.low
        cdef Cell* to = self.row(op.d)
        cdef Cell* result = self.spare
        cdef bint direct = self.dense or op.d >= self.first_scratch  # No idle lane needs it.
        if not self.dense and self.count * SPARSE < self.high - low:
            compute(
                &op.primitive, result, self.gathered(op.a, 1),
                self.gathered(op.b, 2) if op.b else self.rows,  # Row 0 holds zeros.
                self.gathered(op.c, 3) if op.c else self.rows, self.count,
            )
            self.scatter(op.d, result)
            return
        compute(
            &op.primitive, (to if direct else result) + low,
            self.row(op.a) + low, self.row(op.b) + low, self.row(op.c) + low, self.high - low,
        )
        if not direct:
            low &= ~31
            blend(to + low, result + low, self.mask + (low >> 5), self.high + 31 - low >> 5)

    cdef inline bint is_watched(self, Span registers) noexcept nogil:
        cdef int64_t at
        for at in range(registers.start, registers.end if self.watching else 0):
            if self.flags[self.lists[at]]:
                return True
        return False
