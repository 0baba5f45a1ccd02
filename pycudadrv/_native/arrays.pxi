# Other libraries' arrays as launch arguments. `_memory/interop` must come to the same result.

cdef struct Tensor:  # DLTensor
    Word data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    Word byte_offset

cdef struct Loan:  # DLManagedTensorVersioned
    uint32_t major, minor
    void* manager
    void (*deleter)(Loan*) noexcept
    uint64_t flags

ctypedef int (*Export)(PyObject*, Loan**) except? -1
ctypedef int (*View)(PyObject*, Tensor*) except? -1
ctypedef int (*WorkStream)(int, int32_t, Word*) except? -1

cdef enum:
    DL_CUDA = 2
    DL_COMPLEX = 5
    DL_READ_ONLY = 1
    PER_THREAD_STREAM = 2
    CODE_COUNT = 16
    MOST_ELEMENT_BYTES = 16

cdef Word elements[CODE_COUNT][MOST_ELEMENT_BYTES + 1]  # By DLPack's code and the size.
cdef object element_of, last_dtype
cdef Word last_element
# For the array behind a tensor map.
cdef Rule ANY_ARRAY
ANY_ARRAY.pointer, ANY_ARRAY.strided, ANY_ARRAY.elements = True, True, <Word>-1


cdef learn_elements(dict by_form):
    for (code, bits, _), element in by_form.items():
        elements[code][bits // 8] = element


cdef inline bint is_contiguous(Tensor* tensor) noexcept:
    cdef int64_t step = 1
    cdef int axis
    for axis in reversed(range(tensor.ndim if tensor.strides else 0)):
        if tensor.shape[axis] > 1 and tensor.strides[axis] != step:
            return False
        step *= tensor.shape[axis]
    return True


cdef inline bint put_tensor(Rule* rule, Tensor* tensor, int ordinal, Value* value) noexcept:
    cdef Word address = tensor.data + tensor.byte_offset
    value.integer = <int64_t>address
    return (
        tensor.device_type == DL_CUDA
        and tensor.device_id == ordinal
        and tensor.data >> 32 != 0  # A tensor without memory lends an offset from null.
        and not address & rule.misalignment
        and tensor.lanes == 1
        and tensor.code < CODE_COUNT
        and tensor.bits % 8 == 0
        and tensor.bits // 8 <= MOST_ELEMENT_BYTES
        and elements[tensor.code][tensor.bits // 8] & rule.elements != 0
        and (rule.strided or is_contiguous(tensor)))


cdef inline Word inner_word(given, Word pointer, Word offset) noexcept:
    return (<Word*>((<Word*>(<char*><PyObject*>given + pointer))[0] + offset))[0]


cdef inline int report_write(Producer library, given) except -1:
    cdef Word pointer, offset, count, counter
    pointer, offset, count = library.version
    if not pointer:
        library.report_write(given)
    elif counter := inner_word(given, pointer, offset):
        count_up(<uint32_t*>(counter + count))
    return 0


cdef inline bint is_lazy(Producer library, given, bint is_complex) except -1:
    cdef Word pointer, offset, bits
    pointer, offset, bits = library.signs
    if bits:
        return inner_word(given, pointer, offset) & bits != 0
    return library.has_lazy_signs and (given.is_neg() or (is_complex and given.is_conj()))


cdef inline bint put_cupy(Rule* rule, given, int ordinal, Value* value) except -1:
    global last_dtype, last_element
    dtype, data = given.dtype, given.data
    if dtype is not last_dtype:
        element = element_of(dtype)
        last_element, last_dtype = element, dtype
    if not (last_element & rule.elements or has_agreed(rule, dtype)):
        return False
    value.integer = data.ptr
    return (
        <int>data.device_id == ordinal
        and not value.integer & rule.misalignment
        and (rule.strided or given._c_contiguous))


cdef inline bint put_array(Rule* rule, Producer library, given, int ordinal, Value* value) except -1:
    cdef Tensor tensor
    if not rule.pointer:
        return False
    try:
        if library.view:
            return (
                (<View>library.view)(<PyObject*>given, &tensor) == 0
                and put_tensor(rule, &tensor, ordinal, value)
                and not is_lazy(library, given, tensor.code == DL_COMPLEX))
        return library.find_stream is not None and put_cupy(rule, given, ordinal, value)
    except Exception:  # Python will meet it too, and word it.
        return False


cdef bint is_writable(Producer library, given) except -1:
    cdef Loan* loan = NULL
    try:
        if (<Export>library.export)(<PyObject*>given, &loan) or loan == NULL:
            return False
    except Exception:  # Python will meet it too, and word it.
        return False
    cdef bint writable = not loan.flags & DL_READ_ONLY
    if loan.deleter != NULL:
        loan.deleter(loan)
    return writable


cdef tuple read_array(Producer library, given):
    """See `MapOwner._read`."""
    cdef Tensor tensor
    cdef Value value
    cdef int axis
    if library is None:
        return None
    try:
        if not library.view:
            ordinal = given.data.device_id
            if not put_array(&ANY_ARRAY, library, given, ordinal, &value):
                return None
            return ordinal, value.integer, last_element, given.shape, tuple(given.strides)
        if (<View>library.view)(<PyObject*>given, &tensor):
            return None
    except Exception:  # Python will meet it too, and word it.
        return None
    if not (tensor.strides and put_tensor(&ANY_ARRAY, &tensor, tensor.device_id, &value)):
        return None
    size = tensor.bits // 8
    shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
    strides = tuple([tensor.strides[axis] * size for axis in range(tensor.ndim)])
    if is_lazy(library, given, tensor.code == DL_COMPLEX):
        return None
    return tensor.device_id, value.integer, elements[tensor.code][size], shape, strides


cdef Word current_stream(Producer library, int ordinal) except? 0:
    """Return the handle, or 0 if the library does not tell."""
    cdef Word handle = 0
    if library.find_stream is not None:
        handle = library.find_stream(ordinal).ptr
    elif not library.work_stream:
        handle = library.ask_stream(ordinal)
    elif (<WorkStream>library.work_stream)(DL_CUDA, ordinal, &handle):
        return 0
    return handle if handle > PER_THREAD_STREAM else DEFAULT_STREAM
