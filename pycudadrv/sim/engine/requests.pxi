# What one warp's access costs a GPU's memory system, as Nsight Compute counts it on an H100.

cpdef enum Space:
    GLOBAL, LOCAL, SHARED, SPACES

cpdef enum CostRule:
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
    SLOT_BITS = 14


cdef inline void number_repeats(
    uint32_t* turns, const uint32_t* keys, uint32_t lanes
) noexcept nogil:
    """Give each lane the number of earlier lanes that have its key."""
    cdef int32_t i, lane
    cdef uint32_t key
    cdef uint32_t[32] found
    for i in range(32): found[i] = 0
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        key = keys[lane]
        for i in range(32): found[i] += (keys[i] == key) & (i > lane)
    memcpy(turns, found, sizeof(found))


cdef inline uint32_t one_of_each(const uint32_t* keys, uint32_t lanes) noexcept nogil:
    """Return one lane for each distinct key: the last to write its number in the key's slot."""
    cdef uint8_t[1 << SLOT_BITS] slots  # Only those that are written here are read.
    cdef uint32_t[32] own, places, turns
    cdef uint32_t i, last, chosen = 0, clash = 0, some = lowest_bit(lanes), spare = keys[some]
    if lanes == 0xFFFFFFFFU:
        memcpy(own, keys, sizeof(own))
    else:  # An idle lane stands in for the first that takes part.
        for i in range(32): own[i] = keys[i] if lanes >> i & 1 else spare
    for i in range(32): places[i] = (own[i] ^ own[i] >> SLOT_BITS) & (1 << SLOT_BITS) - 1
    for i in range(32): slots[places[i]] = i
    for i in range(32):
        last = slots[places[i]]
        chosen |= 1U << last
        clash |= own[last] ^ own[i]
    if not clash:
        return chosen & lanes | <uint32_t>(chosen & ~lanes != 0) << some
    number_repeats(turns, keys, lanes)
    chosen = 0
    for i in range(32): chosen |= <uint32_t>(turns[i] == 0) << i
    return chosen & lanes


cdef inline uint32_t key_of(Cell x, uint32_t other) noexcept nogil:
    """Keys have 32 bits, for speed. Unlike ones in one warp agree once in billions of pairs."""
    return <uint32_t>x + <uint32_t>(x >> 32) * 0x9E3779B1U + other * 0x85EBCA6BU


cdef inline int space_at(Cell address) noexcept nogil:
    """By the bases in `regions.py`. Parameters are in none of the spaces."""
    if address >> GLOBAL_BITS:
        return GLOBAL
    return LOCAL if address >> 44 == 1 else SHARED if address >> 40 == 1 else SPACES


cdef Vectorised global_cost(
    Cost* cost, const Cell* addresses, const Cell* targets, uint32_t lanes, int64_t size,
    int64_t rules,
) noexcept nogil:
    cdef uint32_t[32] keys, turns
    cdef uint32_t i, last_turn = 0
    if rules & BYPASS:
        for i in range(32): keys[i] = key_of(addresses[i] >> LINE_BITS, targets[i] >> SECTOR_BITS)
    elif rules & SERIAL:
        for i in range(32): keys[i] = key_of(addresses[i], 0)
        number_repeats(turns, keys, lanes)
        for i in range(32):
            keys[i] = key_of(addresses[i] >> SECTOR_BITS, turns[i])
            last_turn = max(last_turn, turns[i] * (lanes >> i & 1))
    else:
        for i in range(32): keys[i] = key_of(addresses[i] >> SECTOR_BITS, 0)
    cdef int64_t sectors = count_ones(one_of_each(keys, lanes))
    cdef int64_t full = count_ones(lanes) * size + 31 >> SECTOR_BITS
    cost[0] = Cost(1, sectors, min(sectors, max(full, <int64_t>last_turn + 1)))


cdef Vectorised local_cost(
    Cost* cost, const Cell* addresses, uint32_t lanes, int64_t size
) noexcept nogil:
    """The lanes' stacks are interleaved word by word, so a sector has one word of eight lanes."""
    cdef int64_t words = max(size >> 2, 1), groups = 0
    cdef uint32_t[32] keys
    cdef uint32_t i
    for i in range(32): keys[i] = addresses[i] >> 2 << 2 | i >> 3
    for i in range(4): groups += lanes >> 8 * i & 0xFF != 0
    cost[0] = Cost(words, words * count_ones(one_of_each(keys, lanes)), words * groups)


cdef inline bint agree(const Cell* addresses, uint32_t lanes, int distance) noexcept nogil:
    cdef int lane
    for lane in range(32):
        if lanes >> lane & lanes >> (lane ^ distance) & 1:
            if addresses[lane] != addresses[lane ^ distance]:
                return False
    return True


cdef Vectorised shared_cost(
    Cost* cost, const Cell* addresses, uint32_t lanes, int64_t size, int64_t rules
) noexcept nogil:
    """A phase serves as many lanes as ask for 128 bytes, and lasts as long as its busiest bank."""
    cdef int shift = lowest_bit(max(size, 4)), columns = 128 >> shift, width = columns
    cdef bint serial = rules & SERIAL and not rules & MERGES
    cdef uint32_t[32] units, turns, depths
    cdef uint32_t i, phase, depth, last_turn
    if width < 32 and rules & PAIRS and (agree(addresses, lanes, 1) or agree(addresses, lanes, 2)):
        width *= 2
    for i in range(32): units[i] = addresses[i] >> shift
    cost[0] = Cost(1, 0, 0)
    while lanes:
        phase = lanes & (ONE << width) - 1 << (lowest_bit(lanes) & -width)
        lanes &= ~phase
        depth = last_turn = 0
        if serial:
            number_repeats(turns, units, phase)
            for i in range(32): last_turn = max(last_turn, turns[i] * (phase >> i & 1))
        else:
            phase = one_of_each(units, phase)
        memset(depths, 0, sizeof(depths))
        while phase:
            depths[units[lowest_bit(phase)] & columns - 1] += 1
            phase &= phase - 1
        for i in range(32): depth = max(depth, depths[i])
        cost.actual += depth << (rules & TWICE != 0)
        cost.least += last_turn + 1 << (rules & TWICE != 0)
