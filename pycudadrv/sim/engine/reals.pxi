# The primitives on floating-point numbers.
#
# What is narrower than float64 is widened, computed exactly or rounded to odd, and rounded once.

cpdef enum Format:
    E4M3, E5M2, F16, BF16, TF32, F32, F64

cpdef enum Rounding:
    RN, RZ, RM, RP

cpdef enum Option:
    # The outcomes for which a comparison holds.
    LESS = 1
    EQUAL = 2
    GREATER = 4
    UNORDERED = 8
    FLUSH_IN = 0x10
    FLUSH_OUT = 0x20
    SAT = 0x40
    RELU = 0x80
    SATFINITE = 0x100
    PAIR = 0x200
    WHOLE = 0x400  # Rounds to a whole number.
    PAYLOAD = 0x800  # A float64 NaN keeps its sign and the top of its payload.
    SIGNALLING = 0x1000  # A float64 NaN is not made quiet.
    UPPER = 0x2000  # Reads and writes only the upper half of a float64.
    OOB = 0x4000
    NAN = 0x8000
    XORSIGN = 0x10000
    ABS = 0x20000

cdef struct Layout:
    int bits, fraction, least  # The last is the exponent of the least normal number.
    int unused  # Bits below the fraction.
    Cell largest, nan

cdef inline Layout layout_of(int64_t form) noexcept nogil:
    if form == E4M3: return Layout(8, 3, -6, 0, 0x7E, 0x7F)
    if form == E5M2: return Layout(8, 2, -14, 0, 0x7B, 0x7F)
    if form == F16: return Layout(16, 10, -14, 0, 0x7BFF, 0x7FFF)
    if form == BF16: return Layout(16, 7, -126, 0, 0x7F7F, 0x7FFF)
    if form == TF32: return Layout(32, 10, -126, 13, 0x3FBFF, 0x7FFFE000)
    if form == F32: return Layout(32, 23, -126, 0, 0x7F7FFFFF, 0x7FFFFFFF)
    return Layout(64, 52, -1022, 0, 0x7FEFFFFFFFFFFFFFULL, 0xFFF8000000000000ULL)


cdef int[4] DIRECTIONS = [FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD]


cdef inline Cell sign_of(int64_t form) noexcept nogil:
    return ONE << layout_of(form).bits - 1


cdef inline Cell flushed(int64_t form, Cell x) noexcept nogil:
    """Turn a subnormal number into a zero of the same sign."""
    return x & sign_of(form) if x & sign_of(form) - 1 < ONE << layout_of(form).fraction else x


cdef inline double widened(int64_t form, Cell x) noexcept nogil:
    if form == F32:
        return f32(x)
    return f64(x) if form == F64 else widened_by_layout(form, x)


cdef inline double widened_by_layout(int64_t form, Cell x) noexcept nogil:
    cdef Layout f = layout_of(form)
    cdef Cell size = (x & sign_of(form) - 1) >> f.unused, moved = size << 52 - f.fraction
    cdef Cell normal = moved + (<Cell>(f.least + 1022) << 52), least = <Cell>(f.least + 1023) << 52
    cdef Cell number = (
        pick(size >> f.fraction != 0, normal, bits64(f64(least | moved) - f64(least)))
    )
    return f64(
        pick(<int64_t>size > <int64_t>f.largest, INFINITE | moved, number) | x >> f.bits - 1 << 63
    )


cdef inline Cell rounded_off(Cell size, int64_t shift, bint negative, int64_t mode) noexcept nogil:
    """Drop from 1 to 63 low bits of a magnitude that is below 2 ** 63."""
    cdef Cell below = ~(~<Cell>0 << shift)
    if mode == RN:
        return size + (below >> 1) + (size >> shift & 1) >> shift
    return size + pick(mode == (RM if negative else RP), below, 0) >> shift


cdef inline Cell narrowed(int64_t form, double x, int64_t mode, bint finite) noexcept nogil:
    if form == F32 and mode == RN and not finite:
        return single(<float>x)
    cdef Layout f = layout_of(form)
    cdef Cell size = bits64(x) & ~TOP, negative = bits64(x) >> 63
    cdef int64_t own = max(<int64_t>(size >> 52), 1) - 1023, exponent = max(own, <int64_t>f.least)
    cdef Cell code = size - (<Cell>(own + 1022) << 52)
    code = rounded_off(code, min(52 - f.fraction + exponent - own, 63), negative, mode)
    code += <Cell>(exponent - f.least) << f.fraction
    finite |= (size != INFINITE) & (mode != RN) & (mode != (RM if negative else RP))
    code = pick(<int64_t>code > <int64_t>f.largest, f.largest + (finite == 0), code)
    return pick(x != x, f.nan, code << f.unused | negative << f.bits - 1)


cdef inline double clamped(double x, int64_t options) noexcept nogil:
    if options & SAT:  # NaN becomes 0.
        return min(x, 1.0) if x > 0 else 0.0
    return 0.0 if options & RELU and x <= 0 else x


cdef inline Cell finished(const Primitive* p, double x, int64_t mode) noexcept nogil:
    """Flush, clamp and round a result that is narrower than float64."""
    cdef Layout f = layout_of(p.result)
    if p.options & FLUSH_OUT and fabs(x) < f64(<Cell>(f.least + 1023) << 52):
        # It counts as subnormal only if it still is when rounded to full precision.
        if narrowed(p.result, 4 * x, mode, False) & sign_of(p.result) - 1 < <Cell>3 << f.fraction:
            x *= 0
    return narrowed(p.result, clamped(x, p.options), mode, p.options & SATFINITE)


cdef inline double whole(double x, int64_t mode) noexcept nogil:
    if mode == RN:
        return rint(x)
    return trunc(x) if mode == RZ else floor(x) if mode == RM else ceil(x)


cdef inline double sum_to_odd(double a, double b, int64_t mode) noexcept nogil:
    """After this rounding, a second one to fewer bits is as good as the only one."""
    cdef double total = a + b, from_b = total - a
    cdef double error = (a - (total - from_b)) + (b - from_b)
    cdef Cell inexact = fabs(error) > 0
    if mode == RM and total == 0:
        return -(-a - b)  # Rounding down, 1 - 1 is -0.
    return f64(bits64(total) - (inexact & (bits64(total) ^ bits64(error)) >> 63) | inexact)


cdef inline double evaluated(int64_t code, double x, double y, double z) noexcept nogil:
    """The approximate ones are closer to the truth than a GPU's."""
    if code == REAL_ADD: return x + y
    elif code == REAL_SUB: return x - y
    elif code == REAL_MUL: return x * y
    elif code == REAL_FMA: return fma(x, y, z)
    elif code == REAL_DIV: return x / y
    elif code == REAL_RCP: return 1 / x
    elif code == REAL_SQRT: return sqrt(x)
    elif code == REAL_QUOTIENT: return x * (copysign(0, y) if fabs(y) > 2.0**126 else 1 / y)
    elif code == REAL_RSQRT: return 1 / sqrt(x)
    elif code == REAL_SIN: return sin(x)
    elif code == REAL_COS: return cos(x)
    elif code == REAL_LG2: return log2(x)
    elif code == REAL_EX2: return exp2(x)
    return tanh(x)


cdef inline Cell double_nan(const Primitive* p, Cell a, Cell b, Cell c) noexcept nogil:
    """Unlike the narrower formats, float64 keeps the payload of an operand."""
    cdef Cell quiet = 0 if p.options & SIGNALLING else QUIET
    if p.code == REAL_DIV or p.options & SIGNALLING:
        a, b = b, a
    if p.code <= REAL_DIV and b & ~TOP > INFINITE:
        return b | quiet
    if p.code == REAL_FMA and c & ~TOP > INFINITE:
        return c | quiet
    return a | quiet if a & ~TOP > INFINITE else layout_of(F64).nan


cdef Cell double_arithmetic(const Primitive* p, Cell a, Cell b, Cell c) noexcept nogil:
    cdef Cell upper = <Cell>0xFFFFFFFF << 32
    # Volatile, so that the compiler leaves the operation between the changes of direction.
    cdef Pinned x = f64(a & upper if p.options & UPPER else a), y = f64(b), z = f64(c), result
    if p.rounding != RN:
        fesetround(DIRECTIONS[p.rounding])
    result = evaluated(p.code, x, y, z)
    if p.rounding != RN:
        fesetround(FE_TONEAREST)
    if p.options & UPPER:
        return (
            (upper >> 1 if result != result else flushed(F64, bits64(result)) + (ONE << 31)) & upper
        )
    return double_nan(p, a, b, c) if result != result else bits64(result)


cdef inline Cell arithmetic(const Primitive* p, Cell a, Cell b, Cell c) noexcept nogil:
    if p.source == F64:
        return double_arithmetic(p, a, b, c)
    if p.options & OOB and (a & 0x7FFF == 0x7FF7 or b & 0x7FFF == 0x7FF7):
        return 0  # That is the NaN that a tensor copy puts past an edge.
    cdef double x = widened(p.source, a), y = widened(p.source, b)
    if p.code == REAL_FMA:  # The product is exact.
        x = sum_to_odd(x * y, widened(p.source, c), p.rounding)
    elif p.code == REAL_ADD or p.code == REAL_SUB:
        x = sum_to_odd(x, y if p.code == REAL_ADD else -y, p.rounding)
    else:  # A quotient or a root is too near to mislead.
        x = evaluated(p.code, x, y, 0)
    return finished(p, x, p.rounding)


cdef inline Cell extreme(const Primitive* p, Cell a, Cell b) noexcept nogil:
    cdef Cell top = sign_of(p.source), sign = (a ^ b) & top if p.options & XORSIGN else 0
    if p.options & ABS:
        a, b = a & ~top, b & ~top
    cdef double x = widened(p.source, a), y = widened(p.source, b)
    cdef bint least = p.code == REAL_MIN
    cdef Cell chosen = pick(least & (x < y) | (least ^ 1) & (x > y) | (y != y), a, b)
    chosen = pick(x == y, pick(least, a | b, a & b), chosen) | sign  # -0 is below +0.
    cdef bint fails = (x != x) & (y != y) | (p.options & NAN != 0) & ((x != x) | (y != y))
    return pick(fails, b | QUIET if p.source == F64 else layout_of(p.source).nan, chosen)


cdef inline Cell converted(const Primitive* p, Cell a) noexcept nogil:
    cdef double x = widened(p.source, a)
    cdef Cell fraction = (ONE << layout_of(p.result).fraction) - 1
    if x != x and p.options & FLUSH_IN:
        x = widened(p.source, layout_of(p.source).nan)
    if p.options & WHOLE:
        x = whole(x, p.rounding)
    if p.result == F64:
        x = clamped(x, p.options)
        return bits64(x) | (QUIET if x != x else 0)
    if x != x and p.options & PAYLOAD and not p.options & SAT:
        return (
            (sign_of(p.result) if a & TOP else 0)
            | layout_of(p.result).nan & ~fraction
            | (a | QUIET) >> 52 - layout_of(p.result).fraction & fraction
        )
    return finished(p, x, RN if p.options & WHOLE else p.rounding)


cdef inline Cell real_to_whole(const Primitive* p, Cell a) noexcept nogil:
    cdef double x = whole(widened(p.source, a), p.rounding)
    cdef Cell largest = p.mask ^ p.sign
    if x != x:
        return ONE << p.bits - 1 if p.source == F64 or p.bits == 64 else 0
    if x >= <double>largest:
        return largest
    if x <= -<double>p.sign:
        return p.sign
    return <Cell><int64_t>x & p.mask if p.sign else <Cell>x


cdef inline Cell whole_to_real(const Primitive* p, Cell a) noexcept nogil:
    cdef bint negative = a & p.sign != 0
    cdef Cell size = -extended(a, p.sign) if negative else a
    cdef int shift = bit_length(size) - 53
    cdef double x
    if shift <= 0:
        x = <int64_t>size
    elif p.result == F64:
        x = <int64_t>rounded_off(size & (1 << shift + 1) - 1, shift, negative, p.rounding)
        x = (x + <int64_t>(size >> shift & ~ONE)) * (1 << shift)
    else:
        x = <int64_t>(size >> shift | (size << 64 - shift != 0)) * <double>(1 << shift)
    x = -x if negative else x
    return bits64(clamped(x, p.options)) if p.result == F64 else finished(p, x, p.rounding)


cdef inline Cell compared(double x, double y, int64_t holds) noexcept nogil:
    cdef Cell outcome = (x < y) * LESS | (x == y) * EQUAL | (x > y) * GREATER
    return pick(outcome != 0, outcome, UNORDERED) & holds != 0


cdef inline Cell with_sign(const Primitive* p, Cell a) noexcept nogil:
    cdef double x = widened(p.source, a)
    cdef Cell result = (a if p.code == REAL_NEG else a | sign_of(p.source)) ^ sign_of(p.source)
    return pick(x != x, a | QUIET if p.source == F64 else layout_of(p.source).nan, result)


cdef inline void each_real(
    Primitive own, Cell* d, const Cell* a, const Cell* b, const Cell* c, Index n
) noexcept nogil:
    cdef const Primitive* p = &own
    cdef Index i
    if p.code == REAL_FMA:  # Apart from the next, so that no call keeps it from using vectors.
        for i in range(n): d[i] = arithmetic(p, given(p, a[i]), given(p, b[i]), given(p, c[i]))
    elif p.code < REAL_FMA:
        for i in range(n): d[i] = arithmetic(p, given(p, a[i]), given(p, b[i]), 0)
    elif p.code < REAL_ABS:
        for i in range(n): d[i] = arithmetic(p, given(p, a[i]), given(p, b[i]), 0)
    elif p.code <= REAL_NEG:
        for i in range(n): d[i] = with_sign(p, given(p, a[i]))
    elif p.code <= REAL_MAX:
        for i in range(n): d[i] = extreme(p, given(p, a[i]), given(p, b[i]))
    elif p.code == REAL_MOVE:
        for i in range(n): d[i] = converted(p, given(p, a[i]))
    elif p.code == REAL_TO_WHOLE:
        for i in range(n): d[i] = real_to_whole(p, given(p, a[i]))
    elif p.code == WHOLE_TO_REAL:
        for i in range(n): d[i] = whole_to_real(p, a[i])
    else:
        for i in range(n): d[i] = compared(number(p, a[i]), number(p, b[i]), p.options)


cdef inline Cell given(const Primitive* p, Cell x) noexcept nogil:
    return flushed(p.source, x) if p.options & FLUSH_IN else x


cdef inline double number(const Primitive* p, Cell x) noexcept nogil:
    return widened(p.source, given(p, x))


cdef inline Primitive known(const Primitive* p, int source, int result, int options) noexcept nogil:
    return Primitive(p.code, p.mask, p.sign, p.bits, source, result, RN, p.options & options)


cdef Vectorised any_reals(
    const Primitive* p, Cell* d, const Cell* a, const Cell* b, const Cell* c, Index n
) noexcept nogil:
    """The compiler makes a copy for each usual case, without the tests that it can settle."""
    cdef int64_t options = p.options & ~PAIR if p.rounding == RN else -1
    cdef int flushes = FLUSH_IN | FLUSH_OUT
    if not options and p.source == p.result == F32:
        each_real(known(p, F32, F32, 0), d, a, b, c, n)
    elif options == flushes and p.source == p.result == F32:
        each_real(known(p, F32, F32, flushes), d, a, b, c, n)
    elif not options and p.source == p.result == F16:
        each_real(known(p, F16, F16, 0), d, a, b, c, n)
    elif not options and p.source == p.result == BF16:
        each_real(known(p, BF16, BF16, 0), d, a, b, c, n)
    elif not options and p.source == F32 and p.result == F16:
        each_real(known(p, F32, F16, 0), d, a, b, c, n)
    elif not options and p.source == F16 and p.result == F32:
        each_real(known(p, F16, F32, 0), d, a, b, c, n)
    elif not options and p.code == REAL_MOVE and p.source == F64 and p.result == F16:
        each_real(known(p, F64, F16, 0), d, a, b, c, n)
    elif not options and p.code == REAL_MOVE and p.source == F64 and p.result == F32:
        each_real(known(p, F64, F32, 0), d, a, b, c, n)
    else:
        each_real(p[0], d, a, b, c, n)


cdef void real_pairs(
    const Primitive* p, Cell* d, const Cell* a, const Cell* b, const Cell* c, Index n
) noexcept nogil:
    cdef Index i, start = 0, count
    cdef int bits = layout_of(p.source).bits
    cdef Cell low = (ONE << bits) - 1
    cdef Cell[64] x, y, z, halves
    while start < n:
        count = min(n - start, 32)
        for i in range(count):
            x[2 * i], x[2 * i + 1] = a[start + i] & low, a[start + i] >> bits & low
            y[2 * i], y[2 * i + 1] = b[start + i] & low, b[start + i] >> bits & low
            z[2 * i], z[2 * i + 1] = c[start + i] & low, c[start + i] >> bits & low
        any_reals(p, halves, x, y, z, 2 * count)
        for i in range(count): d[start + i] = halves[2 * i] | halves[2 * i + 1] << bits
        start += count


cdef inline Cell single(float x) noexcept nogil:
    cdef uint32_t bits = bits32(x)
    return 0x7FFFFFFF if x != x else bits


cdef Vectorised compute_reals(
    const Primitive* p, Cell* d, const Cell* a, const Cell* b, const Cell* c, Index n
) noexcept nogil:
    """What the CPU's own instructions round as a GPU's do, and otherwise `any_reals`."""
    cdef Index i
    cdef int64_t code = p.code, options = p.options
    cdef double x
    cdef Cell sign = p.sign
    cdef bint plain = p.rounding == RN and options < FLUSH_IN
    if options & PAIR:
        real_pairs(p, d, a, b, c, n)
    elif plain and p.source == F32 and (code <= REAL_DIV or code == REAL_COMPARE):
        if code == REAL_ADD:
            for i in range(n): d[i] = single(f32(a[i]) + f32(b[i]))
        elif code == REAL_SUB:
            for i in range(n): d[i] = single(f32(a[i]) - f32(b[i]))
        elif code == REAL_MUL:
            for i in range(n): d[i] = single(f32(a[i]) * f32(b[i]))
        elif code == REAL_FMA:
            for i in range(n): d[i] = single(fmaf(f32(a[i]), f32(b[i]), f32(c[i])))
        elif code == REAL_DIV:
            for i in range(n): d[i] = single(f32(a[i]) / f32(b[i]))
        else:
            for i in range(n): d[i] = compared(f32(a[i]), f32(b[i]), options)
    elif plain and code == WHOLE_TO_REAL and p.result == F32 and p.bits <= 32:
        for i in range(n): d[i] = bits32(<int64_t>extended(a[i], sign))
    elif plain and p.source == F64 and code <= REAL_SQRT:
        for i in range(n):
            x = evaluated(code, f64(a[i]), f64(b[i]), f64(c[i]))
            d[i] = double_nan(p, a[i], b[i], c[i]) if x != x else bits64(x)
    else:
        any_reals(p, d, a, b, c, n)
