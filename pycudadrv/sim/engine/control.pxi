# The loop: runs blocks, and sends their threads on. Threads that must wait are handed to Python.

cpdef enum Ending:
    JUMP, BRANCH, LATCH, EXIT, SWITCH, BARRIER, COUNTED, MEETING, OTHER

cpdef enum Exchange:
    SYNC, GATHER, UP, DOWN, BFLY, IDX, ALL, ANY, UNI, BALLOT, MATCH_ANY, MATCH_ALL, REDUX, ELECT
    COUNT

cdef struct Block:
    Span steps, operations
    Span registers  # Those that its ending names.
    int64_t ending, taken, otherwise  # The last two are the ranks of its successors.
    int64_t key  # The row that decides; for a latch, whether it polls.
    Span items  # Its edges, or its meeting or vote; a latch's number; or the row of a count.

cdef struct Edge:
    Cell key
    int64_t target
    int64_t depth  # 1 for a recursive call, and -1 for its return.
    int64_t frame  # The most bytes of stack that it may take.
    Span moves  # In `lists`: a target row, a source row and a mask each.
    Span saved

cdef struct Meeting:
    int64_t exchange, offer, distance, bounds, result, flag
    Primitive reduction

cdef struct KeptTurn:
    int64_t lanes, times, progress  # How often a loop has kept its turn since it had that many.

# The rows that `assemble.py` keeps after the constants.
cpdef enum Fixed:
    OFFERS, SOURCES, DEPTH, STACK, DISCARD

cpdef enum:
    BARRIERS = 16

cdef enum:
    TURNS = 1024  # Of a loop that does not poll, before the wave's other threads get theirs.
    MOST_HELD = 128  # How often in a row a profile may put that off; see `holds_on`.
    # A wave that polls gives way to others after this many rounds without progress, or with it.
    IDLE_ROUNDS = 8
    BUSY_ROUNDS = 4096
    # The work between two looks at Python: while it has the GIL, and while it has not.
    SHORT_SLICE = 1 << 19
    LONG_SLICE = 1 << 25
    NOWHERE = 1 << 30

cdef Primitive DIFFERS = Primitive(NE, 1, 0, 64, 0, 0, 0, 0)

cdef enum Status:
    PAUSED, FINISHED, GIVING_WAY


@cython.final
cdef class Machine(Metered):
    cdef const Block* blocks
    cdef const Step* steps
    cdef const Edge* edges
    cdef int64_t* frames  # What each edge really takes of the stack, or -1 until that is asked.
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
    cdef bint unsettled  # Whether any thread has come to wait, or has exited, since the last look.
    cdef Growing stack, moved
    cdef object scheduling, table, block_rows
    cdef Span unset_rows
    # The special registers that differ by block: their rows, and a table of the coming values.
    cdef const int64_t* block_row
    cdef const Cell* block_values
    cdef int64_t block_row_count, table_start, table_end
    cdef readonly int64_t first_block
    cdef int64_t goes_on
    cdef KeptTurn* holds  # By latch.

    def __cinit__(self, code, Index blocks, Index stride, Index threads, Clock clock):
        self.clock, self.threads = clock, threads
        self.set_up_lanes(code, blocks, stride)
        self.set_up_memory(code)
        self.blocks, self.steps = <Block*>start_of(code.blocks, 0), <Step*>start_of(code.steps, 0)
        self.edges, self.frames = <Edge*>start_of(code.edges, 0), numbers(code.frames, 0)
        self.meetings = <Meeting*>start_of(code.meetings, 0)
        self.block_count, self.latch_count = code.block_count, code.latch_count
        self.fixed, self.entry, self.most_saved = len(code.constants), code.entry, code.most_saved
        cdef Index words = (self.block_count >> 6) + 1, masks = self.block_count + self.latch_count
        self.scheduling = np.zeros(
            words + self.latch_count + (masks + 2) * self.warps // 2 + 1, "u8"
        )
        self.ready = cells(self.scheduling, 0)
        self.parked = <int64_t*>self.ready + words
        self.queues = <uint32_t*>(self.parked + self.latch_count)
        self.living = self.queues + masks * self.warps
        self.part = self.living + self.warps
        self.holds = <KeptTurn*>allocate(self.latch_count * sizeof(KeptTurn))
        self.unset_rows = Span(code.unset_rows[0], code.unset_rows[1])

    def __dealloc__(self):
        PyMem_RawFree(self.stack.data)
        PyMem_RawFree(self.moved.data)
        PyMem_RawFree(self.holds)

    def observe(self, Recorder recorder not None):
        if recorder.size != self.size or recorder.stride != self.stride:
            raise ValueError("the recorder is another wave's")
        self.recorder, self.observed = recorder, True

    def number(self, int64_t first, int64_t end, list rows, table):
        self.table, self.first_block, self.table_start, self.table_end = table, first, first, end
        self.block_rows = np.array(rows, np.int64)
        self.block_row = offsets_within(self.block_rows, len(rows), self.row_count - 1)
        self.block_values, self.block_row_count = cells(table, len(rows) * (end - first)), len(rows)
        if end - first < self.size // self.stride:
            raise ValueError("the table is too short")
        self.restart()

    cdef void restart(self) noexcept nogil:
        cdef Index at, block
        cdef const Cell* values = self.block_values + self.first_block - self.table_start
        for at in range(self.block_row_count):
            for block in range(self.size // self.stride):
                fill(self.row(self.block_row[at]) + block * self.stride, values[block], self.stride)
            values += self.table_end - self.table_start
        for at in range(self.unset_rows.start, self.unset_rows.end):
            fill(self.row(self.lists[at]), 0, self.size)
        self.reset_memory()
        if self.detailed:
            self.forget_nans()
            memset(self.holds, 0, self.latch_count * sizeof(KeptTurn))
        if self.observed:
            self.recorder.restart(self.first_block)
        for at in range(self.warps):
            block = self.threads - 32 * at % self.stride
            self.living[at] = 0xFFFFFFFFU if block >= 32 else (1U << block) - 1
        self.lowest, self.turns, self.idle, self.busy = NOWHERE, 0, 0, 0
        self.enqueue(self.entry, self.living)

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

    def advance(self, host, bint goes_on):
        cdef int status = PAUSED
        cdef int64_t calls
        cdef bint alone = False  # The GIL is let go only while Python is not needed.
        self.idle = self.busy = 0
        self.goes_on = self.calls if goes_on else -1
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
                if self.lowest == NOWHERE and self.waiters and self.unsettled:
                    self.settle()
            self.in_round = polls = False
            if not self.parked_count:
                i = self.size // self.stride
                if self.goes_on != self.calls or self.first_block + 2 * i > self.table_end:
                    return FINISHED
                self.first_block += i
                self.restart()
                continue
            for i in range(self.parked_count):
                polls |= self.blocks[self.parked[i]].key
            if polls:
                self.idle = self.idle + 1 if self.seen_progress == self.clock.progress else 0
                self.busy += 1
                if self.idle >= IDLE_ROUNDS or self.busy >= BUSY_ROUNDS:
                    return GIVING_WAY

    cdef int settle(self) except -1 with gil:
        self.work += CALL_COST
        self.unsettled = False
        self.host.settle()
        return 0

    cdef int run_in_python(self, Index number) except -1 with gil:
        self.host.run(number, self.frame_for_python())
        return 0

    cdef int show_step(self, Index number) except -1 with gil:
        self.host.show_step(number, self.frame_for_python())
        self.probing = self.detailed
        return 0

    cdef int show_ending(self, int64_t rank) except -1 with gil:
        self.host.show_ending(rank, self.frame_for_python())
        return 0

    cdef int end_in_python(self, int64_t rank) except -1 with gil:
        self.unsettled = True
        self.host.end(rank, self.frame_for_python())
        return 0

    cdef int measure_frame(self, int64_t rank, Index edge) except -1 with gil:
        self.frames[edge] = self.host.stack_frame(rank, edge - self.blocks[rank].items.start)
        return 0

    cdef int show_passage(self, int64_t rank, int64_t edge) except -1 with gil:
        self.host.show_passage(rank, edge, self.frame_for_python())
        return 0

    cdef inline int run_operations(self, Span span, bint shown) except -1 nogil:
        cdef Index number, i
        cdef int64_t watching = self.watching
        cdef const Operation* op
        for number in range(span.start, span.end):
            op = self.operations + number
            if self.probing:
                if op.primitive.code < ACTIVE:
                    self.probe_primitive(number)
                    continue
                self.probe_operation(number)
            if op.primitive.code < ACTIVE:
                self.run_primitive(op)
            elif op.primitive.code == MEMORY:
                if shown or self.watching > watching:  # The step has met unset bytes.
                    self.transfer_in_python(number)
                else:
                    self.transfer(number)
            elif op.primitive.code == ACTIVE:
                for i in range(self.count):
                    self.row(op.d)[self.lanes()[i]] = self.mask[self.lanes()[i] >> 5]
            elif op.primitive.code == HOST or self.observed:
                self.run_in_python(number)
        return 0

    def run_step(self, Index number):
        if not 0 <= number < len(self.tables.step_list) or self.host is None:
            raise IndexError(number)
        self.run_operations(self.steps[number].operations, True)
        self.probing = False

    cdef inline int64_t run_block(self, int64_t rank) except -1 nogil:
        """Return 1 more than the rank where the whole frame goes, or 0 if it is gone."""
        cdef const Block* block = self.blocks + rank
        cdef Index number
        self.work += (block.operations.end - block.operations.start + 2) * (self.count + 16)
        if self.block_counts:
            self.count_block(rank, self.threads)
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
        if block.ending == COUNTED and not self.observed and self.has_whole_counts(block):
            return block.taken + 1
        if block.ending == MEETING and self.has_all_partners(block):
            return self.pass_meeting(rank)
        return self.end_in_python(rank)

    cdef inline int64_t branch(self, const Block* block) except -1 nogil:
        cdef Index warp
        cdef uint32_t taken = 0, left = 0
        flagged(self.part, self.row(block.key), self.mask, self.warps)
        for warp in range(self.warps):
            taken |= self.part[warp]
            left |= self.mask[warp] & ~self.part[warp]
        if not (taken and left):
            return (block.taken if taken else block.otherwise) + 1
        if self.detailed:
            self.count_splits(block - self.blocks, self.part)
        for warp in range(self.warps): self.mask[warp] &= ~self.part[warp]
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
        if self.block_counts:
            self.count_block(rank, self.threads)
        return self.retire(rank)

    cdef inline int64_t repeat(self, int64_t rank) noexcept nogil:
        """Go round a loop, or first let the others run, since it may be waiting for them."""
        cdef uint32_t* waiting = self.parking(rank)
        cdef uint32_t before = 0
        cdef Index warp
        self.turns += 1
        if not self.blocks[rank].key and self.turns % TURNS:
            return self.blocks[rank].taken + 1
        if self.detailed and self.holds_on(self.blocks + rank):
            return self.blocks[rank].taken + 1
        for warp in range(self.warps):
            before |= waiting[warp]
            waiting[warp] |= self.mask[warp]
        if not before:
            self.parked[self.parked_count] = rank
            self.parked_count += 1
        return 0

    cdef bint holds_on(self, const Block* latch) noexcept nogil:
        """Whether a loop should keep its turn for now, since some lanes of a warp have left it.

        On a GPU those wait for the rest. If they went ahead, what follows would count twice. But
        a loop that changes nothing, or that no lane leaves for long, may be waiting for them.
        """
        cdef KeptTurn* hold = self.holds + latch.items.start
        cdef bint parted = False, gets_on = not latch.key or hold.progress != self.clock.progress
        cdef Index warp
        for warp in range(self.low >> 5, (self.high + 31) >> 5):
            parted |= self.mask[warp] != 0 and self.mask[warp] != self.living[warp]
        hold.times = hold.times + 1 if hold.lanes == self.count else 0
        hold.lanes, hold.progress = self.count, self.clock.progress
        return parted and gets_on and hold.times < MOST_HELD

    cdef int retire(self, int64_t rank) except -1 nogil:
        cdef Index warp
        for warp in range(self.warps): self.living[warp] &= ~self.mask[warp]
        self.clock.count(False, True)
        self.unsettled = True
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
        cdef Cell key
        cdef bint parted = False
        while True:
            key, others = keys[self.low], 0
            if block.key >= self.fixed:  # A constant needs no look.
                fill(self.spare_row(1), key, self.size)
                compute(&DIFFERS, self.spare, keys, self.spare_row(1), keys, self.size)
                flagged(rest, self.spare, self.mask, self.warps)
                for i in range(self.warps): others |= rest[i]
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
        
        cdef const int64_t* lanes = self.lanes()
        cdef Index i, at, n = self.count, count = (edge.moves.end - edge.moves.start) // 3
        cdef int64_t deepest = 0, level = self.size * self.most_saved
        cdef int64_t depth = edge.depth
        cdef int64_t* places = <int64_t*>self.spare_row(2)
        cdef const Cell* source
        cdef Cell* stack
        cdef Cell* row
        cdef Cell mask
        self.work += (count + edge.saved.end - edge.saved.start) * n
        if depth > 0:
            for i in range(n): deepest = max(deepest, <int64_t>depths[lanes[i]])
            if (deepest + 1) * edge.frame > self.most_stack and self.frames[number] < 0:
                self.measure_frame(rank, number)
            if deepest >= self.most_depth or (deepest + 1) * self.frames[number] > self.most_stack:
                return 0
            append(&self.stack, max(8 * (deepest + 1) * level - self.stack.used, 0))
        if self.watching:
            self.show_passage(rank, number - self.blocks[rank].items.start)
        self.moved.used = 0
        cdef Cell* values = <Cell*>append(&self.moved, 8 * count * n)
        for at in range(count):
            source, mask = self.gathered(moves[3 * at + 1], 0), moves[3 * at + 2]
            for i in range(n): values[at * n + i] = source[i] & mask
        for i in range(n if depth else 0):
            places[i] = (depths[lanes[i]] - (depth < 0)) * level + lanes[i]
            depths[lanes[i]] += depth
            
        for at in range(edge.saved.start, edge.saved.end):
            row = self.row(self.lists[at])
            stack = <Cell*>self.stack.data + (at - edge.saved.start) * self.size
            if depth > 0:
                for i in range(n): stack[places[i]] = row[lanes[i]]
            else:
                for i in range(n): row[lanes[i]] = stack[places[i]]
        for at in range(count):
            self.scatter(moves[3 * at], values + at * n)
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

    cdef bint has_whole_counts(self, const Block* block) noexcept nogil:
        """Whether whole warps are here, as many for each barrier as it counts, and nobody else."""
        cdef const Cell* numbers = self.row(block.key)
        cdef const Cell* counts = self.row(block.items.start)
        cdef Index each = self.stride >> 5, first, warp, lane
        cdef Cell[BARRIERS] come
        if self.waiters:
            return False
        for first in range(self.block_of[self.low], self.block_of[self.high - 1] + 1):
            memset(come, 0, sizeof(come))
            for warp in range(first * each, (first + 1) * each):
                if not self.mask[warp]:
                    continue
                if ~self.mask[warp] or numbers[32 * warp] >= BARRIERS:
                    return False
                for lane in range(32 * warp + 1, 32 * warp + 32):
                    if numbers[lane] != numbers[lane - 1] or counts[lane] != counts[lane - 1]:
                        return False
                come[numbers[32 * warp]] += 32
            for warp in range(first * each, (first + 1) * each):
                if self.mask[warp] and come[numbers[32 * warp]] != counts[32 * warp]:
                    return False
        return True

    cdef void tally(self, const Meeting* m, const uint32_t* voters) noexcept nogil:
        """Count a barrier's votes, which are in `OFFERS`, among the voters of each block."""
        cdef Index each = self.stride >> 5, block, yes, everyone
        flagged(self.part, self.row(self.fixed + OFFERS), voters, self.warps)
        for block in range(self.block_of[self.low], self.block_of[self.high - 1] + 1):
            yes, everyone = (
                population(self.part + block * each, each), population(voters + block * each, each)
            )
            if m.exchange != COUNT:
                yes = yes == everyone if m.exchange == ALL else yes != 0
            fill(self.spare + block * self.stride, yes, self.stride)
        blend(self.row(m.result), self.spare, self.mask, self.warps)

    def count_votes(self, lanes, voters, int64_t rank):
        cdef uint32_t* mask = <uint32_t*>self.spare_row(1)
        if self.block_at(rank).ending not in (BARRIER, OTHER) or not self.blocks[rank].items.end:
            raise ValueError("the block ends in no vote")
        self.mask_of(voters, mask)
        self.mask_of(lanes, self.mask)
        self.list_frame()
        self.tally(self.meetings + self.blocks[rank].items.start, mask)

    cdef int64_t pass_barrier(self, int64_t rank) except -1 nogil:
        cdef const Block* block = self.blocks + rank
        cdef Index warp
        if block.items.start != block.items.end:
            self.offer(block)
            self.tally(self.meetings + block.items.start, self.mask)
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
            left, living, masks = (
                self.mask[warp], self.living[warp], self.row(block.key) + 32 * warp
            )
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
        self.offer(block)
        cdef bint unusual = self.exchange(block)
        if not self.observed:
            return block.taken + 1
        unusual |= exchange == SYNC and self.recorder.fenced
        unusual |= exchange > GATHER and self.recorder.learned
        if unusual or self.is_watched(block.registers):
            self.show_passage(rank, 0)
            return block.taken + 1
        if exchange == SYNC:
            self.recorder.sync(
                self.lanes(), self.gathered(self.fixed + SOURCES, 0), self.count, self.living
            )
        else:
            self.set_lanes(self.recorder.met_time, self.clock.seal())
        return block.taken + 1

    cdef inline void offer(self, const Block* block) noexcept nogil:
        if self.meetings[block.items.start].exchange > GATHER:
            self.scatter(
                self.fixed + OFFERS, self.gathered(self.meetings[block.items.start].offer, 0)
            )

    cdef bint exchange(self, const Block* block) noexcept nogil:
        """Give threads their results. True if one has read a lane that takes no part."""
        cdef const Meeting* m = self.meetings + block.items.start
        cdef const Cell* masks = self.row(block.key)
        cdef const Cell* offers
        cdef Cell* results = self.row(m.result)
        cdef Cell* flags = self.row(m.flag)
        cdef Cell* sources = self.row(self.fixed + SOURCES)
        cdef Cell value = 0, common = 0, group = 0, flag = 0
        cdef const int64_t* lanes = self.lanes()
        cdef int64_t lane, own, source, exchange = m.exchange
        cdef uint32_t members
        cdef Index i
        if UP <= exchange <= IDX:
            return self.shuffle(m, masks)
        for i in range(0 if exchange == GATHER else self.count):
            lane = lanes[i]
            own, offers = lane & 31, self.row(self.fixed + OFFERS) + (lane & ~31)
            members = masks[lane] & self.living[lane >> 5]
            sources[lane] = <Cell>members << 32
            if exchange == SYNC:
                continue
            if exchange == ELECT:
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
        return False

    cdef bint shuffle(self, const Meeting* m, const Cell* masks) noexcept nogil:
        cdef Index first = self.low >> 5, warps = (self.high + 31 >> 5) - first, low = 32 * first
        cdef Cell* sources = self.row(self.fixed + SOURCES) + low
        cdef Cell* values = self.spare
        cdef Cell* flags = self.spare_row(1)
        cdef Cell* chosen = self.spare_row(2)
        cdef bint same = max(m.distance, m.bounds) < self.fixed  # In all warps.
        choose_lanes(
            m.exchange, chosen, flags, self.row(m.distance) + low, self.row(m.bounds) + low,
            32 if same else 32 * warps,
        )
        cdef bint absent = read_lanes(
            values, sources, self.row(self.fixed + OFFERS) + low, chosen, 0 if same else 32,
            masks + low, self.living + first, self.mask + first, warps,
        )
        blend(self.row(m.result) + low, values, self.mask + first, warps)
        cdef Index warp
        for warp in range(0 if m.flag == self.fixed + DISCARD else warps):
            to = self.row(m.flag) + low + 32 * warp
            blend(to, flags if same else flags + 32 * warp, self.mask + first + warp, 1)
        return absent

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


cdef Vectorised choose_lanes(
    int64_t mode, Cell* chosen, Cell* valid, const Cell* distances, const Cell* bounds, Index n
) noexcept nogil:
    """Work out which lane each thread of a shuffle reads, and whether that is the one it named."""
    cdef int64_t own, distance, segment, last, source
    cdef Index i
    for i in range(n):
        own, distance, segment = i & 31, distances[i] & 31, bounds[i] >> 8 & 31
        last = own & segment | bounds[i] & 31 & ~segment
        source = pick(mode == IDX, own & segment | distance & ~segment, own ^ distance)
        source = pick(mode == UP, own - distance, pick(mode == DOWN, own + distance, source))
        valid[i] = pick(mode == UP, source >= last, source <= last)
        chosen[i] = pick(valid[i] != 0, source, own)


cdef VectorisedInt read_lanes(
    Cell* values, Cell* sources, const Cell* offers, const Cell* chosen, Index step,
    const Cell* masks, const uint32_t* living, const uint32_t* frame, Index warps,
) noexcept nogil:
    """Return whether any thread reads a lane that takes no part, whose value is undefined."""
    cdef Cell members, alive, here, absent, any_absent = 0
    cdef Index warp, i
    for warp in range(warps):
        alive, here = living[warp], frame[warp]
        for i in range(32): values[i] = offers[chosen[i]]
        for i in range(32):
            members = masks[i] & alive
            absent = ~members >> chosen[i] & 1
            values[i] = pick(absent != 0, 0xCDCDCDCDU, values[i])
            sources[i] = pick(here & LANE_BITS[i] != 0, members << 32 | chosen[i], sources[i])
            any_absent |= -absent & here & LANE_BITS[i]
        values += 32
        sources += 32
        offers += 32
        masks += 32
        chosen += step
    return any_absent != 0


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
