# A host array of any strides and byte order, copied to or from the packed bytes of its elements.

cdef extern from *:
    """
    #include <stddef.h>
    #include <stdint.h>
    #include <string.h>

    /* A loop for each width, so that the compiler knows it. The words need not be aligned. */
    #define COPY_WORDS(type, change) \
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
        else if (to_step == from_step && count > 4) memcpy(to, from, count * width);
        else if (width == 1) COPY_WORDS(uint8_t, )
        else if (width == 2) COPY_WORDS(uint16_t, )
        else if (width == 4) COPY_WORDS(uint32_t, )
        else COPY_WORDS(uint64_t, )
    }
    """
    void copy_words(char* target, Py_ssize_t target_step, const char* source,
                    Py_ssize_t source_step, size_t count, Py_ssize_t width, bint swap) nogil

cdef enum:
    MOST_AXES = 65  # NumPy's, and one for the words of an element.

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


@cython.cdivision(True)
cdef void exchange(
    Layout* layout, size_t offset, char* packed, size_t size, bint is_packing
) noexcept nogil:
    """Copy `size` bytes of the elements, from the one at `offset` bytes in C order."""
    cdef Py_ssize_t[MOST_AXES] index
    cdef Py_ssize_t width = layout.width, step = layout.strides[0]
    cdef Py_ssize_t rest = offset // width, left = size // width, count, column
    cdef char* row = layout.origin
    cdef int axis
    column, rest = rest % layout.extents[0], rest // layout.extents[0]
    for axis in range(1, layout.axes):
        index[axis], rest = rest % layout.extents[axis], rest // layout.extents[axis]
        row += index[axis] * layout.strides[axis]
    while left:
        count = min(left, layout.extents[0] - column)
        if is_packing:
            copy_words(packed, width, row + column * step, step, count, width, layout.swap)
        else:
            copy_words(row + column * step, step, packed, width, count, width, layout.swap)
        packed, left, column = packed + count * width, left - count, 0
        for axis in range(1, layout.axes):
            index[axis] += 1
            row += layout.strides[axis]
            if index[axis] < layout.extents[axis]:
                break
            row -= index[axis] * layout.strides[axis]
            index[axis] = 0
