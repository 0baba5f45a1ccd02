# A host array of any strides and byte order, copied to or from the packed bytes of its elements.

cdef extern from *:
    """
    #include <stddef.h>
    #include <stdint.h>
    #include <string.h>

    /* A loop for each width, so that the compiler knows it. The words need not be aligned. */
    #define COPY_WORDS(type, change) \
        _Pragma("GCC unroll 8") \
        for (; count; count--, to += to_step, from += from_step) { \
            type word; \
            memcpy(&word, from, sizeof word); \
            word = change(word); \
            memcpy(to, &word, sizeof word); \
        }

    static inline void copy_words(char* to, ptrdiff_t to_step, const char* from,
                                  ptrdiff_t from_step, size_t count, ptrdiff_t width, int swap) {
        if (swap && width == 2) COPY_WORDS(uint16_t, __builtin_bswap16)
        else if (swap && width == 4) COPY_WORDS(uint32_t, __builtin_bswap32)
        else if (swap) COPY_WORDS(uint64_t, __builtin_bswap64)
        else if (to_step == width && from_step == width) memcpy(to, from, count * width);
        else if (width == 1) COPY_WORDS(uint8_t, )
        else if (width == 2) COPY_WORDS(uint16_t, )
        else if (width == 4) COPY_WORDS(uint32_t, )
        else COPY_WORDS(uint64_t, )
    }
    """
    void copy_words(char* target, Py_ssize_t target_step, const char* source,
                    Py_ssize_t source_step, size_t count, Py_ssize_t width, bint swap) nogil
    void prefetch "__builtin_prefetch"(const char* at) nogil  # It never faults.

cdef enum:
    MOST_AXES = 65  # NumPy's, and one for the words of an element.
    CACHE_LINE_BYTES = 64
    FEW_COLUMNS = 8
    COLUMNS_AHEAD = 16

# The array as words of 1, 2, 4 or 8 bytes.
cdef struct Layout:
    char* origin
    Py_ssize_t width
    bint swap
    int axes  # The innermost is first.
    Py_ssize_t extents[MOST_AXES]
    Py_ssize_t strides[MOST_AXES]


@cython.cdivision(True)
cdef void read_layout(Layout* layout, Py_buffer* view, int swapped_bytes) noexcept nogil:
    cdef int axis, last = 0
    layout.origin, layout.swap = <char*>view.buf, swapped_bytes != 0
    layout.width = swapped_bytes or min(8, view.itemsize & -view.itemsize)
    layout.extents[0], layout.strides[0] = view.itemsize // layout.width, layout.width
    for axis in reversed(range(view.ndim)):
        if view.strides[axis] == layout.extents[last] * layout.strides[last]:
            layout.extents[last] *= view.shape[axis]
        elif view.shape[axis] > 1:
            last += layout.extents[last] > 1
            layout.extents[last], layout.strides[last] = view.shape[axis], view.strides[axis]
    layout.axes = last + 1


cdef inline bint is_packed(Layout* layout) noexcept nogil:
    return layout.axes == 1 and layout.strides[0] == layout.width and not layout.swap


cdef bint is_transposed(Layout* layout) noexcept nogil:
    """Return whether a cache line holds words of several rows, and only one of each."""
    cdef Py_ssize_t* strides = layout.strides
    return layout.axes > 1 and labs(strides[1]) < CACHE_LINE_BYTES <= labs(strides[0])


@cython.cdivision(True)
cdef void exchange(
    Layout* layout, size_t offset, char* packed, size_t size, bint is_packing
) noexcept nogil:
    """Copy `size` bytes of the elements, from the one at `offset` bytes in C order."""
    cdef Py_ssize_t[MOST_AXES] index
    cdef Py_ssize_t width = layout.width, columns = layout.extents[0], step = layout.strides[0]
    cdef Py_ssize_t rest = offset // width, left = size // width, count, column, rows, most_rows = 0
    cdef char* row = layout.origin
    cdef int axis
    # Going down the columns of several rows uses whole cache lines, or saves many short loops.
    if is_transposed(layout):
        most_rows = CACHE_LINE_BYTES // width
    elif layout.axes > 1 and columns <= FEW_COLUMNS:
        most_rows = 256
    column, rest = rest % columns, rest // columns
    for axis in range(1, layout.axes):
        index[axis], rest = rest % layout.extents[axis], rest // layout.extents[axis]
        row += index[axis] * layout.strides[axis]
    while left:
        if most_rows and not column and left >= columns:
            rows = min(most_rows, left // columns, layout.extents[1] - index[1])
            for column in range(columns):
                prefetch(row + (column + COLUMNS_AHEAD) * step)
                prefetch(row + (column + COLUMNS_AHEAD) * step + (rows - 1) * layout.strides[1])
                exchange_words(layout, row + column * step, layout.strides[1],
                               packed + column * width, columns * width, rows, is_packing)
            count = rows * columns
        else:
            rows, count = 1, min(left, columns - column)
            exchange_words(layout, row + column * step, step, packed, width, count, is_packing)
        packed, left, column = packed + count * width, left - count, 0
        for axis in range(1, layout.axes):
            index[axis] += rows
            row += rows * layout.strides[axis]
            if index[axis] < layout.extents[axis]:
                break
            row -= index[axis] * layout.strides[axis]
            index[axis], rows = 0, 1


cdef inline void exchange_words(
    Layout* layout, char* host, Py_ssize_t host_step, char* packed, Py_ssize_t packed_step,
    size_t count, bint is_packing,
) noexcept nogil:
    if is_packing:
        copy_words(packed, packed_step, host, host_step, count, layout.width, layout.swap)
    else:
        copy_words(host, host_step, packed, packed_step, count, layout.width, layout.swap)
