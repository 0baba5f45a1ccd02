# Who last touched each byte, and which of those accesses no barrier puts before a new one.
#
# A record is one int64_t: the time of the access, then the block, then the thread within it.

cpdef enum:
    BLOCK_SHIFT = 10
    TIME_SHIFT = 32

cdef enum:
    KINDS = 16  # The odd ones write.
    PAGE_BITS = 12
    WIDEST_BITS = 4
    MOST_POSTPONED = 1 << 22  # Bytes.
    MOST_UNUSED = 1 << 25
    AHEAD = 12  # How many threads early a scattered cell is fetched.

cdef struct Page:
    int64_t* slots[KINDS][2]
    uint32_t kinds

cdef struct Site:
    int64_t number, kind
    int64_t rivals  # A bit for each kind that it must be ordered with.
    int64_t unordered  # Likewise for those that no barrier orders.
    int64_t distant  # And for those that matter only in other blocks.
    int64_t stores  # Whether it replaces the bytes, whatever they were.
    int64_t forgets  # Whether it stands for the reads before it.

cdef struct Touch:
    # One instruction's accesses to one region.
    int64_t time, size
    Index count
    const int64_t* lanes
    const int64_t* offsets
    # For a store: the region's bytes, and `size` bytes for each thread to put there.
    uint8_t* data
    const uint8_t* stored

cdef struct Run:
    # Pieces of a touch, each as wide as a cell, that lie side by side within a page.
    Index start, count
    int64_t offset
    int grain_bits, piece_bits  # The second turns a piece's number into its thread's position.
    const int64_t* mine
    const int64_t* since

cdef struct Postponed:
    # Reads that are not recorded yet. Their lanes and offsets follow, as pairs of uint32_t.
    Site site
    int64_t time, size, count


# Arrays of cells that are free again, by the bits of their size, each starting with the next.
# Asking the system for fresh pages would take as long as filling them.
cdef void* unused[PAGE_BITS + 4]
cdef Index unused_bytes = 0
cdef bint unused_is_taken = False  # Whoever finds it so does without, and so nobody waits.


cdef int64_t* new_cells(Index count) except NULL nogil:
    global unused_bytes
    cdef void* found = NULL
    if not take_flag(&unused_is_taken, 1):
        found = unused[lowest_bit(count)]
        if found:
            unused[lowest_bit(count)] = (<void**>found)[0]
            unused_bytes -= 8 * count
        drop_flag(&unused_is_taken)
    return <int64_t*>(memset(found, 0, 8 * count) if found else allocate(8 * count))


cdef void free_cells(void* cells, Index count) noexcept nogil:
    global unused_bytes
    if cells and unused_bytes < MOST_UNUSED and not take_flag(&unused_is_taken, 1):
        (<void**>cells)[0], unused[lowest_bit(count)] = unused[lowest_bit(count)], cells
        unused_bytes += 8 * count
        drop_flag(&unused_is_taken)
    else:
        PyMem_RawFree(cells)


@cython.final
cdef class Records:
    cdef Page** pages
    cdef Index size, low, high, arrays  # The pages in use are from `low` and below `high`.
    cdef int page_bits, grain_bits
    cdef readonly uint32_t kinds
    cdef int64_t last_write
    cdef Growing postponed

    def __cinit__(self, Index size):
        self.size, self.grain_bits = size, WIDEST_BITS
        self.page_bits = max(min(bit_length(max(size, 1) - 1), <int>PAGE_BITS), <int>WIDEST_BITS)
        self.low = (size >> self.page_bits) + 1
        self.pages = <Page**>allocate(self.low * sizeof(Page*))

    def __dealloc__(self):
        cdef Index at, slot
        for at in range(self.low, self.high):
            if self.pages[at]:
                for slot in range(2 * KINDS):
                    free_cells(self.pages[at].slots[slot >> 1][slot & 1], self.width())
                PyMem_RawFree(self.pages[at])
        PyMem_RawFree(self.pages)
        PyMem_RawFree(self.postponed.data)

    cdef inline Index width(self) noexcept nogil:
        return ONE << self.page_bits - self.grain_bits

    cdef void clear(self) noexcept nogil:
        cdef Index at, slot
        self.postponed.used = self.last_write = 0
        for at in range(self.low, self.high):
            for slot in range(2 * KINDS if self.pages[at] else 0):
                if self.pages[at].slots[slot >> 1][slot & 1]:
                    memset(self.pages[at].slots[slot >> 1][slot & 1], 0, 8 * self.width())

    cdef int64_t* new_slot(self, Page* page, int64_t kind, int slot) except NULL nogil:
        page.slots[kind][slot] = new_cells(self.width())
        page.kinds |= 1 << kind
        self.kinds |= 1 << kind
        self.arrays += 1
        return page.slots[kind][slot]

    cdef Page* page_for(self, Index at, int64_t kind) except NULL nogil:
        if not self.pages[at]:
            self.pages[at] = <Page*>allocate(sizeof(Page))
            self.low, self.high = min(self.low, at), max(self.high, at + 1)
        if not self.pages[at].slots[kind][0]:
            self.new_slot(self.pages[at], kind, 0)
        return self.pages[at]

    cdef int refine(self, int grain_bits) except -1 nogil:
        """Cut the cells into narrower ones."""
        cdef Index at, slot, i, width = ONE << self.page_bits - grain_bits
        cdef int64_t* old
        cdef int64_t* new
        for at in range(self.low, self.high):
            for slot in range(2 * KINDS if self.pages[at] else 0):
                old = self.pages[at].slots[slot >> 1][slot & 1]
                if old:
                    new = self.pages[at].slots[slot >> 1][slot & 1] = new_cells(width)
                    for i in range(width):
                        new[i] = old[i >> self.grain_bits - grain_bits]
                    free_cells(old, self.width())
        self.grain_bits = grain_bits
        return 0

    cdef int64_t* cell(self, int kind, int slot, int64_t offset) noexcept:
        cdef Page* page = self.pages[offset >> self.page_bits] if 0 <= offset < self.size else NULL
        if not page or not page.slots[kind % KINDS][slot & 1]:
            return NULL
        return page.slots[kind % KINDS][slot & 1] + (offset >> self.grain_bits & self.width() - 1)

    @property
    def grain(self):
        return 1 << self.grain_bits

    @property
    def nbytes(self):
        return 8 * self.arrays * self.width()

    def bounds(self):
        return self.low << self.page_bits, self.high << self.page_bits

    def at(self, int kind, offsets, int slot=0, bint erase=False):
        offsets, found = np.ascontiguousarray(offsets, np.int64), np.zeros(len(offsets), np.int64)
        cdef Index i, n = len(found)
        cdef int64_t* given = numbers(offsets, n)
        cdef int64_t* out = numbers(found, n)
        cdef int64_t* cell
        for i in range(n):
            cell = self.cell(kind, slot, given[i])
            if cell:
                out[i] = cell[0]
                cell[0] *= not erase
        return found

    def touched(self, int kind, int slot=0):
        cdef Growing found = Growing(NULL, 0, 0)
        cdef Index at, i
        cdef int64_t* first
        try:
            for at in range(self.low, self.high):
                first = self.cell(kind, slot, at << self.page_bits)
                for i in range(self.width() if first else 0):
                    if first[i]:
                        (<int64_t*>append(&found, 8))[0] = (
                            at << self.page_bits | i << self.grain_bits
                        )
            return np.frombuffer(found.data[: found.used] if found.used else b"", np.int64)
        finally:
            PyMem_RawFree(found.data)


cdef inline int64_t distance(int64_t record, int64_t mine) noexcept nogil:
    """Return 0 for the same thread, 1 within a warp, 2 within a block, and else 3."""
    cdef int64_t apart = (record ^ mine) & 0xFFFFFFFFLL
    return <int64_t>(apart > 0) + <int64_t>(apart > 31) + <int64_t>(apart >= 1 << BLOCK_SHIFT)


cdef inline bint is_outdated(int64_t record, int64_t mine, int64_t since) noexcept nogil:
    """Whether there is no record, or one that the last barrier of this block came after.

    `since` is the greatest record that this can be true of.
    """
    return (record == 0) | (distance(record, mine) < 3) & (record <= since)


cdef inline int64_t farther(
    int64_t before, int64_t other, int64_t mine, int64_t since
) noexcept nogil:
    """Choose between the record that `mine` pushes out of a cell, and the other one there."""
    cdef int64_t gain = distance(before, mine) - distance(other, mine)
    # Of one instruction's threads the lowest stays, being the farthest from the highest.
    gain += (before ^ other) > 0xFFFFFFFFLL
    cdef bint counts = (distance(before, mine) > 0) & (is_outdated(before, mine, since) ^ 1)
    return pick(counts & ((gain > 0) | is_outdated(other, mine, since)), before, other)


cdef inline bint has_strangers(
    const int64_t* theirs, const int64_t* mine, const int64_t* since, Index n
) noexcept nogil:
    cdef int64_t found = 0
    cdef Index i
    for i in range(n):
        found |= (
            (distance(theirs[i], mine[i]) > 0) & (is_outdated(theirs[i], mine[i], since[i]) ^ 1)
        )
    return found != 0


@cython.final
cdef class Recorder:
    cdef Clock clock
    cdef Index size, stride, cluster_size
    cdef readonly int64_t first_block
    cdef readonly object threads, block_synced, warp_synced, cluster_synced
    cdef readonly object met, any_synced, acquired, worked, partners
    cdef object mates_array
    cdef int64_t* thread
    cdef int64_t* block_time
    cdef int64_t* warp_time
    cdef int64_t* cluster_time
    cdef int64_t* met_time
    cdef int64_t* any_time
    cdef int64_t* acquired_time
    cdef int64_t* worked_time
    cdef int64_t* partner_time
    cdef int32_t* mate_time
    cdef public bint fenced, learned
    cdef const int64_t* consecutive  # A list of lanes that is known to have no gaps.
    cdef Growing collisions  # Rows of a position, an offset, a kind and a record.
    cdef Growing unpacked, pieces

    def __cinit__(self, Clock clock, Index blocks, Index stride, Index cluster_size, int64_t first):
        cdef Index size = blocks * stride
        self.clock, self.size, self.stride, self.cluster_size = clock, size, stride, cluster_size
        table = np.zeros((9, size), np.int64)
        self.thread = numbers(table, 9 * size)
        self.partners, self.partner_time = table[8].reshape(-1, 32), self.thread + 8 * size
        self.threads, self.cluster_synced, self.met, self.any_synced, self.worked = table[:5]
        self.cluster_time, self.met_time = self.thread + size, self.thread + 2 * size
        self.any_time, self.worked_time = self.thread + 3 * size, self.thread + 4 * size
        self.block_synced, self.block_time = table[5, :blocks], self.thread + 5 * size
        self.warp_synced, self.warp_time = table[6, : size >> 5], self.thread + 6 * size
        self.acquired, self.acquired_time = table[7, : size >> 5], self.thread + 7 * size
        self.restart(first)

    def __dealloc__(self):
        PyMem_RawFree(self.collisions.data)
        PyMem_RawFree(self.unpacked.data)
        PyMem_RawFree(self.pieces.data)

    cdef void restart(self, int64_t first) noexcept nogil:
        """The times may stay, since they are all before the next access."""
        cdef Index block, i, stride = self.stride
        cdef int64_t* thread = self.thread
        self.first_block = first % (ONE << TIME_SHIFT - BLOCK_SHIFT)
        self.clock.seal()
        for block in range(self.size // stride):
            for i in range(stride):
                thread[block * stride + i] = <uint32_t>((first + block << BLOCK_SHIFT) + i)

    @property
    def mates(self):
        return self.mates_array

    cdef int add_mates(self) except -1 with gil:
        self.mates_array = np.zeros((self.size, 32), np.int32)
        self.mate_time = <int32_t*>start_of(self.mates_array, 0)
        return 0

    cdef int sync(
        self, const int64_t* lanes, const Cell* met, Index n, const uint32_t* living
    ) except -1 nogil:
        """Note a warp barrier. The upper half of `met` has the lanes that each thread has met."""
        cdef int64_t now = self.clock.seal(), lane
        cdef int32_t[32] known
        cdef int32_t* row
        cdef uint32_t members, left
        cdef Index i, other
        for i in range(n):
            lane, members = lanes[i], met[i] >> 32
            self.met_time[lane] = self.any_time[lane] = now
            if members == living[lane >> 5]:
                self.warp_time[lane >> 5] = now
            elif members and lowest_bit(members) == lane & 31:
                if not self.mate_time:
                    self.add_mates()
                for other in range(32): known[other] = now if members >> other & 1 else 0
                left = members
                while left:  # Each learns what any of them knew.
                    row, left = (
                        self.mate_time + 32 * (lane & ~31 | lowest_bit(left)), left & left - 1
                    )
                    for other in range(32): known[other] = max(known[other], row[other])
                while members:
                    row = self.mate_time + 32 * (lane & ~31 | lowest_bit(members))
                    memcpy(row, known, sizeof(known))
                    members &= members - 1
        return 0

    def sync_warps(self, lanes, members, living):
        cdef Index n = len(lanes)
        met = members.astype(np.uint64) << 32
        cdef uint32_t* alive = <uint32_t*>start_of(living, self.size >> 3)
        self.sync(offsets_within(lanes, n, self.size - 1), cells(met, n), n, alive)

    cdef inline int64_t since(self, int64_t thread) noexcept nogil:
        """See `is_outdated`."""
        cdef uint32_t place = thread - (self.first_block << BLOCK_SHIFT)
        return self.block_time[place >> BLOCK_SHIFT] << TIME_SHIFT | 0xFFFFFFFFLL

    cdef inline bint before_cluster_barrier(self, int64_t record, int64_t lane) noexcept nogil:
        cdef Index width = self.cluster_size << BLOCK_SHIFT
        return (
            record >> TIME_SHIFT <= self.cluster_time[lane]
            and <uint32_t>record // width == self.thread[lane] // width
        )

    cdef inline bint is_synced(self, int64_t record, int64_t lane, bint reads) noexcept nogil:
        cdef uint32_t apart = record ^ self.thread[lane]
        cdef int64_t time = record >> TIME_SHIFT
        if not apart or is_outdated(record, self.thread[lane], self.since(self.thread[lane])):
            return True
        if self.before_cluster_barrier(record, lane):
            return True
        if apart < 1 << BLOCK_SHIFT and time <= self.partner_time[lane & ~31 | record >> 5 & 31]:
            return True
        return apart < 32 and (
            time <= self.warp_time[lane >> 5]
            or (self.mate_time != NULL and time <= self.mate_time[32 * lane + (record & 31)])
            or (reads and time <= min(self.met_time[lane], self.met_time[lane ^ apart]))
        )

    cdef int collide(
        self, const int64_t* theirs, int kind, const Site* site, const Touch* t, const Run* run
    ) except -1 nogil:
        """Note the records of a run's cells that are not ordered before it."""
        cdef int64_t* row
        cdef int64_t offset, lane, grain = 1 << run.grain_bits
        cdef Index i, piece
        for i in range(run.count):
            piece, offset = run.start + i, run.offset + (i << run.grain_bits)
            lane = t.lanes[piece >> run.piece_bits]
            if not theirs[i] or theirs[i] == run.mine[i]:
                continue
            if site.distant >> kind & 1 and distance(theirs[i], run.mine[i]) < 3:
                continue
            if not site.unordered >> kind & 1 and self.is_synced(theirs[i], lane, ~kind & 1):
                continue
            if t.stored and self.clock.stored_at(theirs[i] >> TIME_SHIFT):
                if not memcmp(t.data + offset, t.stored + piece * grain, grain):
                    continue  # The same value twice is harmless in either order.
            row = <int64_t*>append(&self.collisions, 32)
            row[0], row[1], row[2], row[3] = piece >> run.piece_bits, offset, kind, theirs[i]
        return 0

    cdef int record(self, Records records, const Site* site, const Touch* t) except -1 nogil:
        if t.size < 1 << records.grain_bits:
            records.refine(lowest_bit(t.size))
        if site.kind & 1:
            self.catch_up(records)
            records.last_write = max(records.last_write, t.time)
        self.pieces.used = 0
        append(&self.pieces, 24 * (t.count * t.size >> records.grain_bits))
        return record_runs(self, records, site, t)

    cdef int64_t all_synced(self) noexcept nogil:
        cdef Index block
        cdef int64_t least = self.block_time[0]
        for block in range(1, self.size // self.stride):
            least = min(least, self.block_time[block])
        return least

    cdef int read_shared(self, Records records, const Site* site, const Touch* t) except -1 nogil:
        """Most such reads never need a record, because a barrier comes before the next write."""
        cdef Index i, count = t.count
        if records.kinds & site.unordered & site.rivals or records.last_write > self.all_synced():
            self.catch_up(records)
            return self.record(records, site, t)
        if records.postponed.used > MOST_POSTPONED:
            self.catch_up(records)
        cdef Postponed* entry = (
            <Postponed*>append(&records.postponed, sizeof(Postponed) + 8 * count)
        )
        entry[0] = Postponed(site[0], t.time, t.size, count)
        entry.site.rivals = 0
        pack_pairs(<Cell*>(entry + 1), t.lanes, t.offsets, count)
        return 0

    cdef int catch_up(self, Records records) except -1 nogil:
        cdef Index at = 0, end = records.postponed.used, i
        cdef int64_t synced = self.all_synced() if end else 0
        cdef Postponed* entry
        cdef int64_t* lanes
        cdef Touch t
        records.postponed.used = 0
        while at < end:
            entry = <Postponed*>(records.postponed.data + at)
            at += sizeof(Postponed) + 8 * entry.count
            if entry.time > synced:
                self.unpacked.used = 0
                lanes = <int64_t*>append(&self.unpacked, 16 * entry.count)
                for i in range(entry.count):
                    lanes[i] = (<Cell*>(entry + 1))[i] >> 32
                    lanes[entry.count + i] = <uint32_t>(<Cell*>(entry + 1))[i]
                t = Touch(
                    entry.time, entry.size, entry.count, lanes, lanes + entry.count, NULL, NULL
                )
                self.record(records, &entry.site, &t)
        return 0

    cdef object take_collisions(self):
        if not self.collisions.used:
            return None
        rows, self.collisions.used = self.collisions.data[: self.collisions.used], 0
        return np.frombuffer(rows, np.int64).reshape(-1, 4)

    def add(
        self, Records records, bytes site, int64_t time, int64_t size, lanes, offsets,
        data=None, stored=None,
    ):
        cdef Index n = len(lanes)
        lanes, offsets = np.ascontiguousarray(lanes), np.ascontiguousarray(offsets)
        cdef Touch t = Touch(
            time, size, n, offsets_within(lanes, n, self.size - 1),
            offsets_within(offsets, n, records.size - size), NULL, NULL,
        )
        if stored is not None:
            t.data = <uint8_t*>start_of(data, records.size)
            t.stored = <uint8_t*>start_of(stored, n * size)
        self.catch_up(records)
        self.record(records, <Site*><char*>site, &t)
        return self.take_collisions()

    def synced(self, records, lanes, bint reads):
        cdef Index i, n = len(records)
        records, lanes = np.ascontiguousarray(records), np.ascontiguousarray(lanes)
        flags = np.empty(n, bool)
        cdef int64_t* theirs = numbers(records, n)
        cdef int64_t* own = offsets_within(lanes, n, self.size - 1)
        cdef uint8_t* out = <uint8_t*>start_of(flags, n)
        for i in range(n):
            out[i] = self.is_synced(theirs[i], own[i], reads)
        return flags


cdef inline int record_run(
    Recorder recorder, Records records, Page* page, const Site* site, const Touch* t,
    const Run* run, Index n,
) except -1 nogil:
    """For each kind of access, a cell keeps the newest and the one farthest from that.

    Where barriers alone give order, whoever comes after those two comes after all the others.
    A store is carried out as it goes, so that each thread is held against the last value.
    """
    cdef Index cell = run.offset >> run.grain_bits & records.width() - 1, i
    cdef const int64_t* mine = run.mine
    cdef const int64_t* since = run.since
    cdef int64_t* newest = page.slots[site.kind][0] + cell
    cdef int64_t* other
    cdef uint32_t kinds = page.kinds & site.rivals
    cdef int kind, slot
    while kinds:
        kind, kinds = lowest_bit(kinds), kinds & kinds - 1
        for slot in range(2 if page.slots[kind][1] else 1):
            other = page.slots[kind][slot] + cell
            if site.unordered >> kind & 1 or has_strangers(other, mine, since, n):
                recorder.collide(other, kind, site, t, run)
    if not page.slots[site.kind][1] and has_strangers(newest, mine, since, n):
        records.new_slot(page, site.kind, 1)
    if page.slots[site.kind][1]:
        other = page.slots[site.kind][1] + cell
        for i in range(n if recorder.cluster_size > 1 else 0):
            slot = t.lanes[run.start + i >> run.piece_bits]
            newest[i] *= not recorder.before_cluster_barrier(newest[i], slot)
            other[i] *= not recorder.before_cluster_barrier(other[i], slot)
        for i in range(n): other[i] = farther(newest[i], other[i], mine[i], since[i])
    for i in range(n): newest[i] = mine[i]
    kinds = page.kinds & 0x5555 if site.forgets else 0
    while kinds:  # Which makes room for new far readers.
        kind, kinds = lowest_bit(kinds), kinds & kinds - 1
        for i in range(n if page.slots[kind][1] else 0): page.slots[kind][1][cell + i] = 0
    if t.stored:
        memcpy(t.data + run.offset, t.stored + (run.start << run.grain_bits), n << run.grain_bits)
    return 0


cdef inline int record_scattered(
    Records records, int64_t kind, const int64_t* offsets, const int64_t* mine,
    const int64_t* since, Index count,
) except -1 nogil:
    """As `record_run`, for accesses that are no stores and that nothing so far can collide with."""
    cdef int page_bits = records.page_bits, grain_bits = records.grain_bits
    cdef Index i, cell, within = records.width() - 1
    cdef Page** pages = records.pages
    cdef Page* page
    cdef int64_t** slots
    cdef int64_t before
    for i in range(count):
        if 0 < i < count - 1 and offsets[i - 1] == offsets[i] and offsets[i] == offsets[i + 1]:
            continue  # Of all that share one cell, only the first and the last would be kept.
        if i + AHEAD < count and pages[offsets[i + AHEAD] >> page_bits]:
            slots = pages[offsets[i + AHEAD] >> page_bits].slots[kind]
            cell = offsets[i + AHEAD] >> grain_bits & within
            prefetch(slots[0] + cell)
            prefetch((slots[1] if slots[1] else slots[0]) + cell)
        page, cell = pages[offsets[i] >> page_bits], offsets[i] >> grain_bits & within
        if not page or not page.slots[kind][0]:
            page = records.page_for(offsets[i] >> page_bits, kind)
        slots = page.slots[kind]
        before, slots[0][cell] = slots[0][cell], mine[i]
        if not slots[1] and has_strangers(&before, mine + i, since + i, 1):
            records.new_slot(page, kind, 1)
        # A record of another block is as far as any can be.
        if slots[1] and (not slots[1][cell] or distance(slots[1][cell], mine[i]) < 3):
            slots[1][cell] = farther(before, slots[1][cell], mine[i], since[i])
    return 0


cdef inline bint follow_on(const int64_t* offsets, int64_t grain) noexcept nogil:
    cdef int64_t apart = 0
    cdef Index i
    for i in range(16): apart |= offsets[i + 1] - offsets[i] - grain
    return not apart


cdef VectorisedInt record_runs(
    Recorder recorder, Records records, const Site* site, const Touch* t
) except -1 nogil:
    cdef int grain_bits = records.grain_bits, piece_bits = lowest_bit(t.size) - grain_bits
    cdef int page_bits = records.page_bits
    cdef Index count = t.count << piece_bits, i, at = 0, end, most
    cdef int64_t* mine = <int64_t*>recorder.pieces.data
    cdef int64_t* since = mine + count
    cdef int64_t* spread = since + count
    cdef const int64_t* offsets = t.offsets
    cdef const int64_t* lanes = t.lanes
    cdef const int64_t* threads = recorder.thread
    cdef int64_t stamp = t.time << TIME_SHIFT, grain = 1 << grain_bits, offset, barriers = 0
    cdef Page* page
    cdef Run run
    run.grain_bits, run.piece_bits = grain_bits, piece_bits
    if piece_bits:
        for i in range(count):
            mine[i] = stamp | threads[lanes[i >> piece_bits]]
            spread[i] = t.offsets[i >> piece_bits] + ((i & (1 << piece_bits) - 1) << grain_bits)
        offsets = spread
    elif lanes == recorder.consecutive:
        threads += lanes[0]
        for i in range(count): mine[i] = stamp | threads[i]
    else:
        for i in range(count): mine[i] = stamp | threads[lanes[i]]
    for i in range(recorder.size // recorder.stride):
        barriers |= recorder.block_time[i] ^ recorder.block_time[0]
    if barriers:
        for i in range(count): since[i] = recorder.since(mine[i])
    else:
        offset = recorder.since(threads[0])
        for i in range(count): since[i] = offset
    cdef bint alone = not ((records.kinds | 1 << site.kind) & site.rivals or site.stores)
    if alone and recorder.cluster_size == 1 and count > 2 and offsets[2] - offsets[0] != 2 * grain:
        return record_scattered(records, site.kind, offsets, mine, since, count)
    while at < count:
        offset, end = offsets[at], at + 1
        page = records.pages[offset >> page_bits]
        if not page or not page.slots[site.kind][0]:
            page = records.page_for(offset >> page_bits, site.kind)
        run.start, run.offset, run.mine, run.since = at, offset, mine + at, since + at
        if end < count and offsets[end] == offset + grain:
            most = min(
                count, at + (((offset >> page_bits) + 1 << page_bits) - offset >> grain_bits)
            )
            while end + 16 <= most and follow_on(offsets + end - 1, grain):
                end += 16
            while end < most and offsets[end] == offsets[end - 1] + grain:
                end += 1
            run.count = end - at
            record_run(recorder, records, page, site, t, &run, end - at)
        else:
            run.count = 1
            record_run(recorder, records, page, site, t, &run, 1)
        at = end
    return 0


cdef Vectorised pack_pairs(
    Cell* to, const int64_t* high, const int64_t* low, Index n
) noexcept nogil:
    cdef Index i
    for i in range(n): to[i] = high[i] << 32 | low[i]
