# What one warp's access costs a GPU's memory system, as Nsight Compute counts it on an H100.

cpdef enum Space:
    GLOBAL, LOCAL, SHARED, SPACES

cpdef enum Rule:
    SERIAL = 1  # An atomic update: lanes with one address take turns.
    PAIRS = 2  # A load that names shared memory: lanes that agree in pairs need half the phases.
    MERGES = 4  # An atomic increment: in shared memory, lanes with one address go together.
    TWICE = 8  # A compare-and-swap: its second operand takes a wavefront of its own.
    BYPASS = 16  # A copy past the L1 cache: it fetches for each sector of its destination.

cdef struct Cost:
    int64_t requests
    int64_t actual, least  # Sectors, or in shared memory wavefronts.

cdef enum:
    SECTOR_BITS = 5
    LINE_BITS = 7
    SLOT_BITS = 9

cdef struct Seen:
    # A hash table of up to 64 keys. A new `round` empties it.
    int64_t round
    int64_t[1 << SLOT_BITS] rounds
    Cell[1 << SLOT_BITS] keys
    uint8_t[1 << SLOT_BITS] times


cdef inline int see(Seen* seen, Cell key) noexcept nogil:
    """Return how often a key has now been seen in this round."""
    cdef Cell slot = key * 0x9E3779B97F4A7C15ULL >> 64 - SLOT_BITS
    while seen.rounds[slot] == seen.round:
        if seen.keys[slot] == key:
            seen.times[slot] += 1
            return seen.times[slot]
        slot = slot + 1 & (1 << SLOT_BITS) - 1
    seen.rounds[slot], seen.keys[slot], seen.times[slot] = seen.round, key, 1
    return 1


cdef inline int space_at(Cell address) noexcept nogil:
    """By the bases in `regions.py`. Parameters are in none of the spaces."""
    if address >> GLOBAL_BITS:
        return GLOBAL
    return LOCAL if address >> 44 == 1 else SHARED if address >> 40 == 1 else SPACES


cdef Cost global_cost(
    Seen* seen, const Cell* addresses, const Cell* destinations, uint32_t lanes, int64_t size,
    int64_t rules,
) noexcept nogil:
    cdef int64_t sectors = 0, turn, turns = 1, count = count_ones(lanes)
    cdef Cell key
    cdef int lane
    seen.round += 1
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        key = addresses[lane] >> SECTOR_BITS
        if rules & BYPASS:
            key = addresses[lane] >> LINE_BITS ^ destinations[lane] >> SECTOR_BITS << 44
        elif rules & SERIAL:
            turn = see(seen, addresses[lane])
            key, turns = key | <Cell>turn << 58, max(turns, turn)
        sectors += see(seen, key) == 1
    return Cost(1, sectors, min(sectors, max(turns, count * size + 31 >> SECTOR_BITS)))


cdef Cost local_cost(
    Seen* seen, const Cell* addresses, uint32_t lanes, int64_t size
) noexcept nogil:
    """The lanes' stacks are interleaved word by word, so a sector has one word of eight lanes."""
    cdef int64_t words = max(size >> 2, 1), sectors = 0, groups = 0
    cdef int lane
    seen.round += 1
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        sectors += see(seen, addresses[lane] >> 2 << 2 | lane >> 3) == 1
        groups |= 1 << (lane >> 3)
    return Cost(words, words * sectors, words * count_ones(groups))


cdef inline bint agree(const Cell* addresses, uint32_t lanes, int distance) noexcept nogil:
    cdef int lane
    for lane in range(32):
        if lanes >> lane & lanes >> (lane ^ distance) & 1:
            if addresses[lane] != addresses[lane ^ distance]:
                return False
    return True


cdef Cost shared_cost(
    Seen* seen, const Cell* addresses, uint32_t lanes, int64_t size, int64_t rules
) noexcept nogil:
    """A phase serves as many lanes as ask for 128 bytes, and lasts as long as its busiest bank."""
    cdef int shift = lowest_bit(max(size, 4)), columns = 128 >> shift, width = columns
    cdef bint serial = rules & SERIAL and not rules & MERGES
    cdef int lane, turn, turns, depth
    cdef uint8_t[32] depths
    cdef uint32_t phase
    cdef Cell unit
    cdef Cost cost = Cost(1, 0, 0)
    if width < 32 and rules & PAIRS and (agree(addresses, lanes, 1) or agree(addresses, lanes, 2)):
        width *= 2
    while lanes:
        phase = lanes & (ONE << width) - 1 << (lowest_bit(lanes) & -width)
        lanes &= ~phase
        memset(depths, 0, 32)
        seen.round += 1
        depth = turns = 1
        while phase:
            unit = addresses[lowest_bit(phase)] >> shift
            phase &= phase - 1
            turn = see(seen, unit)
            depths[unit & columns - 1] += serial or turn == 1
            depth, turns = max(depth, <int>depths[unit & columns - 1]), max(turns, turn)
        cost.actual += depth << (rules & TWICE != 0)
        cost.least += (turns if serial else 1) << (rules & TWICE != 0)
    return cost
