# The loop: runs blocks, and sends their threads on. Threads that must wait are handed to Python.

cpdef enum Ending:
    JUMP, BRANCH, LATCH, EXIT, SWITCH, BARRIER, MEETING, OTHER

cpdef enum Exchange:
    SYNC, GATHER, UP, DOWN, BFLY, IDX, ALL, ANY, UNI, BALLOT, MATCH_ANY, MATCH_ALL, REDUX, ELECT

cdef struct Block:
    Span steps, operations
    Span registers  # Those that its ending names.
    int64_t ending, taken, otherwise  # The last two are the ranks of its successors.
    int64_t key  # The row that decides; for a latch, whether it polls.
    Span items  # Its edges; its meeting; or for a latch, its number among them.

cdef struct Edge:
    Cell key
    int64_t target
    int64_t depth  # 1 for a recursive call, and -1 for its return.
    int64_t frame  # The bytes of stack that it takes.
    Span moves  # In `lists`: a target row, a source row and a mask each.
    Span saved

cdef struct Meeting:
    int64_t exchange, offer, distance, bounds, result, flag
    Primitive reduction

# The rows that `assemble.py` keeps after the constants.
cpdef enum Fixed:
    OFFERS, SOURCES, DEPTH, STACK, DISCARD

cdef enum:
    TURNS = 1024  # Of a loop that does not poll, before the wave's other threads get theirs.
    # A wave that polls gives way to others after this many rounds without progress, or with it.
    IDLE_ROUNDS = 8
    BUSY_ROUNDS = 4096
    # The work between two looks at Python: while it has the GIL, and while it has not.
    SHORT_SLICE = 1 << 19
    LONG_SLICE = 1 << 25
    NOWHERE = 1 << 30

cdef enum Status:
    PAUSED, FINISHED, GIVING_WAY


cdef Vectorised total(const Cell* flags, Index n, Index* result) noexcept nogil:
    cdef Index i, count = 0
    for i in range(n): count += flags[i] != 0
    result[0] = count


@cython.final
cdef class Machine(Memory):
    cdef const Block* blocks
    cdef const Step* steps
    cdef const Edge* edges
    cdef const Meeting* meetings
    cdef Index block_count, latch_count, threads, parked_count
    cdef int64_t fixed, entry, most_saved
    cdef uint32_t* queues  # A mask for each block, and then one for each latch.
    cdef uint32_t* living
    cdef uint32_t* part
    cdef Cell* ready  # A bit for each block that has threads.
    cdef int64_t* parked  # The ranks of the latches that have.
    cdef int64_t lowest, turns, idle, busy, seen_progress, since_pause
    cdef readonly int64_t round
    cdef public int64_t most_depth, most_stack
    cdef public bint attends_exits
    cdef bint in_round
    cdef Growing stack, moved
    cdef object scheduling

    def __cinit__(self, code, Index blocks, Index stride, Index threads, Clock clock):
        self.clock, self.threads = clock, threads
        self.set_up_lanes(code, blocks, stride)
        self.set_up_memory(code)
        self.blocks, self.steps = <Block*>start_of(code.blocks, 0), <Step*>start_of(code.steps, 0)
        self.edges = <Edge*>start_of(code.edges, 0)
        self.meetings = <Meeting*>start_of(code.meetings, 0)
        self.block_count, self.latch_count = code.block_count, code.latch_count
        self.fixed, self.entry, self.most_saved = len(code.constants), code.entry, code.most_saved
        cdef Index words = (self.block_count >> 6) + 1, masks = self.block_count + self.latch_count
        self.scheduling = np.zeros(words + self.latch_count + (masks + 2) * self.warps // 2 + 1, "u8")
        self.ready = cells(self.scheduling, 0)
        self.parked = <int64_t*>self.ready + words
        self.queues = <uint32_t*>(self.parked + self.latch_count)
        self.living = self.queues + masks * self.warps
        self.part = self.living + self.warps
        self.start()

    def __dealloc__(self):
        PyMem_RawFree(self.stack.data)
        PyMem_RawFree(self.moved.data)

    def observe(self, Recorder recorder not None):
        if recorder.size != self.size or recorder.stride != self.stride:
            raise ValueError("the recorder is another wave's")
        self.recorder, self.observed = recorder, True

    cdef void start(self) noexcept:
        cdef Index warp, left
        for warp in range(self.warps):
            left = self.threads - 32 * warp % self.stride
            self.living[warp] = 0xFFFFFFFFU if left >= 32 else (1U << left) - 1
        self.lowest, self.turns = NOWHERE, 0
        self.enqueue(self.entry, self.living)

    def restart(self, int64_t first_block, int garbage):
        cdef int64_t row
        for row in self.tables.unset_rows:
            fill(self.row(row), 0, self.size)
        self.reset_memory(garbage)
        if self.observed:
            self.recorder.restart(first_block)
        self.start()

    def set_blocks(self, int64_t row, values, Index first):
        cdef Index block, count = self.size // self.stride
        cdef Cell* given = cells(values, first + count) + first
        for block in range(count if 0 <= row < self.row_count and first >= 0 else 0):
            fill(self.row(row) + block * self.stride, given[block], self.stride)

    cdef object flags_of(self, const uint32_t* mask):
        bits = np.frombuffer((<char*>mask)[: 4 * self.warps], np.uint8)
        return np.unpackbits(bits, bitorder="little").view(bool)

    @property
    def alive(self):
        return self.flags_of(self.living)

    def queued(self):
        return [
            (rank, self.flags_of(self.queues + <Index>rank * self.warps))
            for rank in range(min(self.lowest, self.block_count), self.block_count)
            if self.ready[<Index>rank >> 6] >> (<Index>rank & 63) & 1
        ]

    def looping(self):
        return [
            (self.parked[i], self.flags_of(self.parking(self.parked[i])))
            for i in range(self.parked_count)
        ]

    cdef inline uint32_t* parking(self, int64_t rank) noexcept nogil:
        return self.queues + (self.block_count + self.blocks[rank].items.start) * self.warps

    cdef void enqueue(self, int64_t rank, const uint32_t* mask) noexcept nogil:
        cdef uint32_t* queue = self.queues + rank * self.warps
        cdef Index warp
        for warp in range(self.warps): queue[warp] |= mask[warp]
        self.ready[rank >> 6] |= ONE << (rank & 63)
        self.lowest = min(self.lowest, rank)

    cdef int64_t dequeue(self) noexcept nogil:
        """Make the threads at the block of lowest rank the frame."""
        cdef int64_t rank = self.lowest, word = rank >> 6
        memcpy(self.mask, self.queues + rank * self.warps, 4 * self.warps)
        memset(self.queues + rank * self.warps, 0, 4 * self.warps)
        self.list_frame()
        self.ready[word] &= ~(ONE << (rank & 63))
        while not self.ready[word] and word < self.block_count >> 6:
            word += 1
        self.lowest = 64 * word + lowest_bit(self.ready[word]) if self.ready[word] else NOWHERE
        return rank

    cdef const Block* block_at(self, int64_t rank) except NULL:
        if not 0 <= rank < self.block_count:
            raise IndexError(rank)
        return self.blocks + rank

    def send(self, lanes, int64_t rank):
        self.block_at(rank)
        self.mask_of(lanes, self.part)
        self.enqueue(rank, self.part)

    def advance(self, host):
        cdef int status = PAUSED
        cdef int64_t calls
        cdef bint alone = False  # The GIL is let go only while Python is not needed.
        self.idle = self.busy = 0
        self.host = host
        try:
            while status == PAUSED:
                calls, self.work = self.calls, 0
                if alone:
                    with nogil:
                        status = self.run(LONG_SLICE)
                else:
                    status = self.run(SHORT_SLICE)
                alone = calls == self.calls
                self.since_pause += self.work
                if self.since_pause >= SHORT_SLICE:
                    self.since_pause = 0
                    host.pause()
        finally:
            self.host = None
        return status == FINISHED

    cdef int run(self, int64_t budget) except -1 nogil:
        """In a round, threads run until each has exited, waits, or has given way in a loop."""
        cdef Index i
        cdef bint polls
        cdef int64_t rank
        while True:
            if not self.in_round:
                self.in_round, self.seen_progress = True, self.clock.progress
                self.round += 1
                for i in range(self.parked_count):
                    self.enqueue(self.blocks[self.parked[i]].taken, self.parking(self.parked[i]))
                    memset(self.parking(self.parked[i]), 0, 4 * self.warps)
                self.parked_count = 0
            while self.lowest != NOWHERE:
                rank = self.dequeue()
                while 0 <= rank < self.lowest and self.work < budget:
                    rank = self.run_block(rank) - 1
                if rank >= 0:
                    self.enqueue(rank, self.mask)
                    if self.work >= budget:
                        return PAUSED
                if self.lowest == NOWHERE and self.waiters:
                    self.settle()
            self.in_round = polls = False
            if not self.parked_count:
                return FINISHED
            for i in range(self.parked_count):
                polls |= self.blocks[self.parked[i]].key
            if polls:
                self.idle = self.idle + 1 if self.seen_progress == self.clock.progress else 0
                self.busy += 1
                if self.idle >= IDLE_ROUNDS or self.busy >= BUSY_ROUNDS:
                    return GIVING_WAY

    cdef int settle(self) except -1 with gil:
        self.work += CALL_COST
        self.host.settle()
        return 0

    cdef int run_in_python(self, Index number) except -1 with gil:
        self.host.run(number, self.frame_for_python())
        return 0

    cdef int show_step(self, Index number) except -1 with gil:
        self.host.show_step(number, self.frame_for_python())
        return 0

    cdef int show_ending(self, int64_t rank) except -1 with gil:
        self.host.show_ending(rank, self.frame_for_python())
        return 0

    cdef int end_in_python(self, int64_t rank) except -1 with gil:
        self.host.end(rank, self.frame_for_python())
        return 0

    cdef int show_passage(self, int64_t rank, int64_t edge) except -1 with gil:
        self.host.show_passage(rank, edge, self.frame_for_python())
        return 0

    cdef inline int run_operations(self, Span span, bint shown) except -1 nogil:
        cdef Index number, i
        cdef int64_t calls = self.calls
        cdef const Operation* op
        for number in range(span.start, span.end):
            op = self.operations + number
            if op.primitive.code < ACTIVE:
                self.run_primitive(op)
            elif op.primitive.code == MEMORY:
                if shown or (self.watching and self.calls != calls):  # It may have met unset bytes.
                    self.transfer_in_python(number)
                else:
                    self.transfer(number)
            elif op.primitive.code == ACTIVE:
                for i in range(self.count):
                    self.row(op.d)[self.lanes[i]] = self.mask[self.lanes[i] >> 5]
            elif op.primitive.code == HOST or self.observed:
                self.run_in_python(number)
        return 0

    def run_step(self, Index number):
        if not 0 <= number < len(self.tables.step_list) or self.host is None:
            raise IndexError(number)
        self.run_operations(self.steps[number].operations, True)

    cdef inline int64_t run_block(self, int64_t rank) except -1 nogil:
        """Return 1 more than the rank where the whole frame goes, or 0 if it is gone."""
        cdef const Block* block = self.blocks + rank
        cdef Index number
        self.work += (block.operations.end - block.operations.start + 2) * (self.count + 16)
        if self.observed:  # Any step may give the observer something to watch.
            for number in range(block.steps.start, block.steps.end):
                if self.is_watched(self.steps[number].registers):
                    self.show_step(number)
                else:
                    self.run_operations(self.steps[number].operations, False)
            if self.is_watched(block.registers):
                self.show_ending(rank)
        else:
            self.run_operations(block.operations, False)
        if block.ending == JUMP:
            return block.taken + 1
        if block.ending == BRANCH:
            return self.branch(block)
        if block.ending == LATCH:
            return self.repeat(rank)
        if block.ending == EXIT:
            return self.retire(rank)
        if block.ending == SWITCH:
            return self.switch(rank)
        if block.ending == BARRIER and self.has_whole_blocks():
            return self.pass_barrier(rank)
        if block.ending == MEETING and self.has_all_partners(block):
            return self.pass_meeting(rank)
        return self.end_in_python(rank)

    cdef inline int64_t branch(self, const Block* block) except -1 nogil:
        cdef const Cell* flags = self.gathered(block.key, 0)
        cdef Index i, taken
        total(flags, self.count, &taken)
        if taken == self.count or not taken:
            return (block.taken if taken else block.otherwise) + 1
        cdef Index warp = self.low >> 5
        cdef uint32_t bits = 0
        memset(self.part, 0, 4 * self.warps)
        for i in range(self.count):
            if self.lanes[i] >> 5 != warp:
                self.part[warp], warp, bits = bits, self.lanes[i] >> 5, 0
            bits |= <uint32_t>(flags[i] != 0) << (self.lanes[i] & 31)
        self.part[warp] = bits
        for i in range(self.warps): self.mask[i] &= ~self.part[i]
        self.divert(block.otherwise, self.mask)
        self.divert(block.taken, self.part)
        return 0

    cdef int divert(self, int64_t rank, uint32_t* mask) except -1 nogil:
        """Threads with nothing left to do exit at once, so that no barrier has to wait for them."""
        cdef const Block* block = self.blocks + rank
        if block.ending != EXIT or block.steps.start != block.steps.end or self.attends_exits:
            self.enqueue(rank, mask)
            return 0
        if mask != self.mask:
            memcpy(self.mask, mask, 4 * self.warps)
        self.list_frame()
        return self.retire(rank)

    cdef inline int64_t repeat(self, int64_t rank) noexcept nogil:
        """Go round a loop, or first let the others run, since it may be waiting for them."""
        cdef uint32_t* waiting = self.parking(rank)
        cdef uint32_t before = 0
        cdef Index warp
        self.turns += 1
        if not self.blocks[rank].key and self.turns % TURNS:
            return self.blocks[rank].taken + 1
        for warp in range(self.warps):
            before |= waiting[warp]
            waiting[warp] |= self.mask[warp]
        if not before:
            self.parked[self.parked_count] = rank
            self.parked_count += 1
        return 0

    cdef int retire(self, int64_t rank) except -1 nogil:
        cdef Index warp
        for warp in range(self.warps): self.living[warp] &= ~self.mask[warp]
        self.clock.progress += 1
        if self.observed:
            self.set_lanes(self.recorder.met_time, self.clock.seal())
            self.set_lanes(self.recorder.any_time, self.clock.time)
            if self.attends_exits:
                self.show_passage(rank, 0)
        return 0

    cdef int64_t switch(self, int64_t rank) except -1 nogil:
        """Take each group of threads with one key along its edge. The edges are sorted."""
        cdef const Block* block = self.blocks + rank
        cdef const Cell* keys = self.row(block.key)
        cdef uint32_t* rest = <uint32_t*>self.spare_row(SPARE_ROWS - 1)
        cdef Index i, low, high, others
        cdef int64_t lane
        cdef Cell key
        cdef bint parted = False
        while True:
            key, others = keys[self.low], 0
            memset(rest, 0, 4 * self.warps)
            for i in range(self.count):
                lane = self.lanes[i]
                if keys[lane] != key:
                    rest[lane >> 5] |= 1U << (lane & 31)
                    others += 1
            if others:
                parted = True
                for i in range(self.warps): self.mask[i] &= ~rest[i]
                self.list_frame()
            low, high = block.items.start, block.items.end
            while high - low > 1:
                i = (low + high) >> 1
                low, high = (i, high) if self.edges[i].key <= key else (low, i)
            if low == high or self.edges[low].key != key or not self.cross(rank, low):
                return self.end_in_python(rank)  # Which raises.
            if not parted:
                return self.edges[low].target + 1
            self.enqueue(self.edges[low].target, self.mask)
            if not others:
                return 0
            memcpy(self.mask, rest, 4 * self.warps)
            self.list_frame()

    cdef int cross(self, int64_t rank, Index number) except -1 nogil:
        """Pass arguments or results, and keep a caller's registers. 0 if the stack overflows."""
        cdef const Edge* edge = self.edges + number
        cdef const int64_t* moves = self.lists + edge.moves.start
        cdef Cell* depths = self.row(self.fixed + DEPTH)
        cdef Cell* used = self.row(self.fixed + STACK)
        cdef Index i, at, count = (edge.moves.end - edge.moves.start) // 3, size
        cdef int64_t lane
        cdef Cell* saved
        self.work += (count + edge.saved.end - edge.saved.start) * self.count
        for i in range(self.count if edge.depth > 0 else 0):
            lane = self.lanes[i]
            if <int64_t>depths[lane] >= self.most_depth or (
                <int64_t>used[lane] + edge.frame > self.most_stack
            ):
                return 0
            size = 8 * (depths[lane] + 1) * self.size * self.most_saved
            if size > self.stack.used:
                append(&self.stack, size - self.stack.used)
        if self.watching:
            self.show_passage(rank, number - self.blocks[rank].items.start)
        self.moved.used = 0
        cdef Cell* values = <Cell*>append(&self.moved, 8 * count)
        for i in range(self.count if count or edge.depth else 0):
            lane = self.lanes[i]
            for at in range(count):
                values[at] = self.row(moves[3 * at + 1])[lane] & moves[3 * at + 2]
            if edge.depth:
                depths[lane] -= edge.depth < 0
                saved = <Cell*>self.stack.data + (depths[lane] * self.size + lane) * self.most_saved
                for at in range(edge.saved.start, edge.saved.end):
                    if edge.depth > 0:
                        saved[at - edge.saved.start] = self.row(self.lists[at])[lane]
                    else:
                        self.row(self.lists[at])[lane] = saved[at - edge.saved.start]
                depths[lane] += edge.depth > 0
                used[lane] += edge.depth * edge.frame
            for at in range(count):
                self.row(moves[3 * at])[lane] = values[at]
        return 1

    cdef inline bint has_whole_blocks(self) noexcept nogil:
        cdef Index each = self.stride >> 5, block, warp
        cdef uint32_t present, absent
        for block in range(self.block_of[self.low], self.block_of[self.high - 1] + 1):
            present = absent = 0
            for warp in range(block * each, (block + 1) * each):
                present |= self.mask[warp]
                absent |= self.living[warp] & ~self.mask[warp]
            if present and absent:
                return False
        return True

    cdef int64_t pass_barrier(self, int64_t rank) except -1 nogil:
        cdef Index warp
        if self.observed and self.recorder.fenced:
            self.show_passage(rank, 0)
        elif self.observed:
            for warp in range(self.low >> 5, (self.high + 31) >> 5):
                if self.mask[warp]:
                    self.recorder.block_time[self.block_of[32 * warp]] = self.clock.seal()
        return self.blocks[rank].taken + 1

    cdef inline bint has_all_partners(self, const Block* block) noexcept nogil:
        """Whether each thread's mask names itself, and only threads here that have that mask."""
        cdef const Cell* masks
        cdef Index warp, lane
        cdef uint32_t left, members, living, bits
        for warp in range(self.low >> 5, (self.high + 31) >> 5):
            left, living, masks = self.mask[warp], self.living[warp], self.row(block.key) + 32 * warp
            while left:
                members = masks[lowest_bit(left)] & living
                if members & ~left or not members >> lowest_bit(left) & 1:
                    return False
                left &= ~members
                bits = members if block.key >= self.fixed else 0  # A constant needs no look.
                while bits:
                    if masks[lowest_bit(bits)] & living != members:
                        return False
                    bits &= bits - 1
        return True

    cdef int64_t pass_meeting(self, int64_t rank) except -1 nogil:
        cdef const Block* block = self.blocks + rank
        cdef int64_t exchange = self.meetings[block.items.start].exchange
        cdef Index warp
        self.offer(block)
        cdef bint unusual = self.exchange(block)
        if not self.observed:
            return block.taken + 1
        if unusual or self.is_watched(block.registers) or (exchange == SYNC and self.recorder.fenced):
            self.show_passage(rank, 0)
            return block.taken + 1
        self.set_lanes(self.recorder.met_time, self.clock.seal())
        if exchange == SYNC:
            self.set_lanes(self.recorder.any_time, self.clock.time)
            for warp in range(self.low >> 5, (self.high + 31) >> 5):
                if self.mask[warp]:
                    self.recorder.warp_time[warp] = self.clock.time
        return block.taken + 1

    cdef inline void offer(self, const Block* block) noexcept nogil:
        if self.meetings[block.items.start].exchange > GATHER:
            self.scatter(self.fixed + OFFERS, self.gathered(self.meetings[block.items.start].offer, 0))

    cdef bint exchange(self, const Block* block) noexcept nogil:
        """Give threads their results. True if one read an absent lane, or synced part of a warp."""
        cdef const Meeting* m = self.meetings + block.items.start
        cdef const Cell* masks = self.row(block.key)
        cdef const Cell* offers
        cdef Cell* results = self.row(m.result)
        cdef Cell* flags = self.row(m.flag)
        cdef Cell* sources = self.row(self.fixed + SOURCES)
        cdef Cell value = 0, common = 0, group = 0, flag = 0
        cdef int64_t lane, own, source, distance, bounds, segment, last, exchange = m.exchange
        cdef uint32_t members
        cdef bint unusual = False
        cdef Index i
        for i in range(0 if exchange == GATHER else self.count):
            lane = self.lanes[i]
            own, offers = lane & 31, self.row(self.fixed + OFFERS) + (lane & ~31)
            members = masks[lane] & self.living[lane >> 5]
            sources[lane] = <Cell>members << 32
            if exchange == SYNC:
                unusual |= members != self.living[lane >> 5]
                continue
            if exchange <= IDX:
                distance, bounds = self.row(m.distance)[lane] & 31, self.row(m.bounds)[lane]
                segment = bounds >> 8 & 31
                last = own & segment | bounds & 31 & ~segment
                if exchange == IDX: source = own & segment | distance & ~segment
                elif exchange == BFLY: source = own ^ distance
                else: source = own - distance if exchange == UP else own + distance
                flag = source >= last if exchange == UP else source <= last
                source = source if flag else own
                sources[lane] |= source
                # What a thread that takes no part would give is undefined.
                value = offers[source] if members >> source & 1 else 0xCDCDCDCDU
                unusual |= not members >> source & 1
            elif exchange == ELECT:
                value, flag = lowest_bit(members), lowest_bit(members) == own
            elif exchange == MATCH_ANY or exchange == MATCH_ALL:
                value = 0
                for source in range(32): value |= <Cell>(offers[source] == offers[own]) << source
                flag = value & members == members
                value = value & members if exchange == MATCH_ANY else members * flag
            else:
                if group != <Cell>(lane >> 5) << 32 | members:
                    group, common = <Cell>(lane >> 5) << 32 | members, combined(m, offers, members)
                value = common
            results[lane], flags[lane] = value, flag
        return unusual

    def meet(self, parts):
        cdef const Block* block
        for offering in (True, False):
            for lanes, rank in parts:
                block = self.block_at(rank)
                if block.ending != MEETING:
                    raise ValueError("the block ends in no meeting")
                self.mask_of(lanes, self.mask)
                self.list_frame()
                if offering:
                    self.offer(block)
                else:
                    self.exchange(block)


cdef Cell combined(const Meeting* m, const Cell* offers, uint32_t members) noexcept nogil:
    """Return the result of a vote or a reduction."""
    cdef Cell value = 0
    cdef int lane, first = lowest_bit(members)
    if m.exchange == REDUX:
        value = offers[first]
        for lane in range(first + 1, 32):
            if members >> lane & 1:
                compute(&m.reduction, &value, &value, offers + lane, offers, 1)
        return value
    for lane in range(32): value |= <Cell>(offers[lane] != 0) << lane
    value &= members
    if m.exchange == BALLOT:
        return value
    if m.exchange == UNI and not value:
        return 1
    return pick(m.exchange == ANY, value != 0, value == members)
