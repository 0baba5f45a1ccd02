# The primitives that instructions are made of, over rows of cells.
#
# A cell holds a value's bits, extended with zeros. Every primitive is defined for all bits, since
# it may also run on the idle lanes between a frame's own.

cpdef enum Code:
    # On integers and predicates.
    MOVE, ADD, SUB, MAD, MULHI, DIV, REM, MIN, MAX, AND, OR, XOR, SHL, SHR
    EQ, NE, LT, LE, SELECT, POPC, LENGTH, BREV, INC, DEC, CAS
    # On reals.
    REAL_ADD, REAL_SUB, REAL_MUL, REAL_FMA, REAL_DIV, REAL_RCP, REAL_SQRT
    REAL_QUOTIENT, REAL_RSQRT, REAL_SIN, REAL_COS, REAL_LG2, REAL_EX2, REAL_TANH
    REAL_ABS, REAL_NEG, REAL_MIN, REAL_MAX, REAL_COMPARE, REAL_MOVE, REAL_TO_WHOLE, WHOLE_TO_REAL
    # What needs the machine, and is no primitive.
    ACTIVE, MEMORY, HOST, NOTICE

cdef struct Primitive:
    int64_t code
    Cell mask  # Of the result.
    Cell sign  # The sign bit of a signed integer, or 0.
    int64_t bits  # Of that integer.
    int64_t source, result, rounding, options  # For reals.


cdef inline Cell extended(Cell x, Cell sign) noexcept nogil:
    return (x ^ sign) - sign


cdef inline Cell divided(bint quotient, Cell sign, Cell a, Cell b, bint narrow) noexcept nogil:
    cdef int64_t x = extended(a, sign), y = extended(b, sign)
    cdef Cell whole
    if not b:  # PTX leaves it open. GPUs set every bit.
        return ~b
    if narrow:  # Exact, and several times as quick on many CPUs.
        whole = <int64_t>(<double>x / y)
    elif not sign:
        whole = a // b
    else:
        whole = -<Cell>x if y == -1 else <Cell>(x // y)  # The least number would trap.
    return whole if quotient else x - whole * y


cdef inline Cell high_product(const Primitive* p, Cell a, Cell b) noexcept nogil:
    if p.bits < 64:
        return extended(a, p.sign) * extended(b, p.sign) >> p.bits
    return <Cell>(<Wide>a * b >> 64) - (b if a & p.sign else 0) - (a if b & p.sign else 0)


cdef inline Cell reversed_bits(Cell x) noexcept nogil:
    x = swap_bytes(x)
    x = (x & 0x0F0F0F0F0F0F0F0FULL) << 4 | x >> 4 & 0x0F0F0F0F0F0F0F0FULL
    x = (x & 0x3333333333333333ULL) << 2 | x >> 2 & 0x3333333333333333ULL
    return (x & 0x5555555555555555ULL) << 1 | x >> 1 & 0x5555555555555555ULL


cdef Vectorised compute(
    const Primitive* p, Cell* d, const Cell* a, const Cell* b, const Cell* c, Index n
) noexcept nogil:
    cdef Index i
    cdef int64_t code = p.code
    cdef Cell mask = p.mask, sign = p.sign, fill
    # With this bit flipped, cells compare as int64_t in the order of their type.
    cdef Cell flip = sign ^ TOP
    if code == MOVE:
        for i in range(n): d[i] = extended(a[i], sign) & mask
    elif code == ADD:
        for i in range(n): d[i] = a[i] + b[i] & mask
    elif code == SUB:
        for i in range(n): d[i] = a[i] - b[i] & mask
    elif code == MAD:
        if p.bits != 32:
            for i in range(n): d[i] = extended(a[i], sign) * extended(b[i], sign) + c[i] & mask
        elif sign and mask >> 32:
            for i in range(n): d[i] = <Cell>(<int64_t><int32_t>a[i] * <int32_t>b[i]) + c[i]
        else:
            for i in range(n): d[i] = <Cell><uint32_t>a[i] * <uint32_t>b[i] + c[i] & mask
    elif code == MULHI:
        for i in range(n): d[i] = high_product(p, a[i], b[i]) & mask
    elif (code == DIV or code == REM) and p.bits <= 32:
        for i in range(n): d[i] = divided(code == DIV, sign, a[i], b[i], True) & mask
    elif code == DIV or code == REM:
        for i in range(n): d[i] = divided(code == DIV, sign, a[i], b[i], False)
    elif code == MIN:
        for i in range(n): d[i] = pick(<int64_t>(a[i] ^ flip) < <int64_t>(b[i] ^ flip), a[i], b[i])
    elif code == MAX:
        for i in range(n): d[i] = pick(<int64_t>(a[i] ^ flip) < <int64_t>(b[i] ^ flip), b[i], a[i])
    elif code == AND:
        for i in range(n): d[i] = a[i] & b[i]
    elif code == OR:
        for i in range(n): d[i] = a[i] | b[i]
    elif code == XOR:
        for i in range(n): d[i] = a[i] ^ b[i]
    elif code == SHL:
        for i in range(n): d[i] = pick(b[i] < 64, a[i] << (b[i] & 63) & mask, 0)
    elif code == SHR:
        for i in range(n):
            fill = -<Cell>(a[i] & sign != 0)
            d[i] = (pick(b[i] < 64, (extended(a[i], sign) ^ fill) >> (b[i] & 63), 0) ^ fill) & mask
    elif code == EQ:
        for i in range(n): d[i] = a[i] == b[i]
    elif code == NE:
        for i in range(n): d[i] = a[i] != b[i]
    elif code == LT:
        for i in range(n): d[i] = <int64_t>(a[i] ^ flip) < <int64_t>(b[i] ^ flip)
    elif code == LE:
        for i in range(n): d[i] = <int64_t>(a[i] ^ flip) <= <int64_t>(b[i] ^ flip)
    elif code == SELECT:
        for i in range(n): d[i] = pick(c[i] != 0, a[i], b[i])
    elif code == POPC:
        for i in range(n): d[i] = count_ones(a[i])
    elif code == LENGTH:
        for i in range(n): d[i] = bit_length(a[i])
    elif code == BREV:
        for i in range(n): d[i] = reversed_bits(a[i]) >> 64 - p.bits
    # An atomic instruction passes its operand, and then what memory holds.
    elif code == INC:
        for i in range(n): d[i] = 0 if b[i] >= a[i] else b[i] + 1
    elif code == DEC:
        for i in range(n): d[i] = a[i] if b[i] == 0 or b[i] > a[i] else b[i] - 1
    elif code == CAS:
        for i in range(n): d[i] = pick(a[i] == b[i], c[i], b[i])
    else:
        compute_reals(p, d, a, b, c, n)


cdef inline void update_cells(
    const Primitive* p, uint8_t* data, int64_t size, const int64_t* offsets,
    const Cell* operands, const Cell* others, Cell* found, Index n, Clock clock,
) noexcept nogil:
    """Apply an atomic instruction, one thread after another."""
    cdef Index i
    cdef Cell old, new, changed = 0
    for i in range(n):
        old = read_cell(data + offsets[i], size)
        compute(p, &new, operands + i, &old, others + i, 1)
        write_cell(data + offsets[i], size, new)
        found[i] = old
        changed |= old ^ new
    clock.count(changed != 0, changed != 0)


def apply(bytes primitive, d, a, b, c):
    """Run a primitive on arrays of cells."""
    cdef Index n = len(d)
    compute(<Primitive*><char*>primitive, cells(d, n), cells(a, n), cells(b, n), cells(c, n), n)


def update(bytes primitive, data, int64_t size, offsets, operands, others, found, Clock clock):
    cdef Index n = len(found)
    cdef int64_t* at = offsets_within(offsets, n, len(data) - size)
    update_cells(
        <Primitive*><char*>primitive, <uint8_t*>start_of(data, len(data)), size, at,
        cells(operands, n), cells(others, n), cells(found, n), n, clock,
    )
