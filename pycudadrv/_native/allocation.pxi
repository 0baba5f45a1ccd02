# Allocating and closing buffers, as far as `caches.pxi` can.

cdef enum:
    MOST_KNOWN_DTYPES = 256

cdef object Device, Stream, close_in_python, empty_in_python, zeros_in_python, describe_dtype
cdef object from_address_in_python, is_array, Borrowed, last_device
cdef DeviceState last_state
cdef dict known_dtypes = {}  # By identity, since equal dtypes may differ in their metadata.


cdef inline DeviceState state_of(device):
    global last_device, last_state
    if device is not last_device:
        state = device._context
        last_state, last_device = state, device
    return last_state


cdef inline RegionOwner buffer_of(device, Region region):
    cdef RegionOwner buffer = RegionOwner.__new__(Buffer)
    buffer._device, buffer._region = device, region
    return buffer


cdef RegionOwner allocate(device, int64_t length, StreamState stream):
    """Return a buffer from a cache, or None if it takes Python."""
    if type(device) is not Device or length <= 0 or watchers:
        return None
    cdef DeviceState state = state_of(device)
    cdef BlockCache cache = state.cache if stream is None else stream.cache
    if cache is None or cache.stream.context is not state or state.is_cluttered:
        return None
    cdef Region region = cache.take(length, None)
    return None if region is None else buffer_of(device, region)


cdef inline RegionOwner allocate_on(device, int64_t length, stream):
    if stream is None or type(stream) is Stream:
        return allocate(device, length, None if stream is None else stream._resource)
    return None


cdef inline tuple facts_of(dtype):
    """Return what `describe_dtype` does."""
    cdef tuple known = known_dtypes.get(<Word><PyObject*>dtype)
    if known is None and (known := describe_dtype(dtype)) is not None:
        if len(known_dtypes) == MOST_KNOWN_DTYPES:
            known_dtypes.clear()
        known_dtypes[<Word><PyObject*>dtype] = known
    return known


cdef inline tuple as_shape(shape):
    """Of a subclass, such as torch.Size, only the numbers are kept."""
    return tuple(shape) if isinstance(shape, tuple) else (shape,)


cdef int64_t length_of(tuple shape, tuple known) except -1:
    """Return the bytes of such an array, or 0 if it takes Python."""
    cdef int64_t length, size
    if known is None or len(shape) > MOST_VIEW_AXES:
        return 0
    length = known[2]
    for extent in shape:
        if not read_size(extent, &size) or multiply_overflows(length, size, &length):
            return 0
    return length


cdef RegionOwner allocate_typed(device, shape, dtype, stream):
    cdef tuple known = facts_of(dtype), extents = as_shape(shape)
    cdef RegionOwner buffer = allocate_on(device, length_of(extents, known), stream)
    if buffer is not None:
        buffer._region.dtype, buffer._region.element = known[1], known[3]
        buffer._region.shape = extents
    return buffer


def from_address(device, address, shape, dtype, owner=None):
    cdef tuple known = facts_of(dtype), extents = as_shape(shape)
    cdef int64_t start, length = length_of(extents, known)
    cdef DeviceState state = state_of(device) if type(device) is Device else None
    if not (
        length and state is not None and state.gpu >= 0 and state.default_stream.fast
        and read_size(address, &start) and state.driver().holds(state.gpu, start, length)
        and (owner is None or not (isinstance(owner, RegionOwner) or is_array(owner)))
    ):
        return from_address_in_python(device, address, shape, dtype, owner)
    cdef ForeignArray array = ForeignArray.__new__(ForeignArray)
    cdef Region region = Region.__new__(Region)
    if owner is not None:
        array.owner, array.driver = owner, state.driver()
    region.memory, region.address, region.length = Borrowed(state, array), start, length
    region.dtype, region.element, region.shape = known[1], known[3], extents
    return buffer_of(device, region)


def empty(device, shape, dtype, stream=None):
    buffer = allocate_typed(device, shape, dtype, stream)
    return empty_in_python(device, shape, dtype, stream) if buffer is None else buffer


def zeros(device, shape, dtype, stream=None):
    cdef RegionOwner buffer = allocate_typed(device, shape, dtype, stream)
    cdef DeviceState state
    cdef StreamState on = None
    if buffer is not None:
        state = buffer._region.memory.context
        if stream is not None:
            on = stream._resource
        elif capturing_stream(state, None) is None and not state.foreign_captures:
            on = state.setup_stream
        if on is not None and queue_fill(buffer._region, b"\0", buffer._region.length, on):
            return buffer
    buffer = None
    return zeros_in_python(device, shape, dtype, stream)


# Python calls this for `CudaBuffer(...)`, but not for a subclass. It spares the frame of
# `__init__` and a dict of keywords, which together cost a third as much as the driver.
cdef object construct(kind, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    cdef tuple names = <tuple>keywords if keywords else ()
    cdef int64_t length
    if (2 <= count <= 3 and not names) or (count == 2 and names == ("stream",)):
        if read_size(<object>args[1], &length):
            stream = <object>args[2] if count + len(names) == 3 else None
            if (buffer := allocate_on(<object>args[0], length, stream)) is not None:
                return buffer
    return call_class(kind, positional(args, count), named(args + count, names))


def close(RegionOwner self not None):
    cdef Region region = self._region
    cdef BlockCache cache = None if region is None else region.cache
    if cache is None:
        close_in_python(self)
    elif isinstance(cache, PlainCache) and cache.stream.context.has_work():  # It must wait.
        region.closed, region.cache = True, None
        cache.hand_over(region.memory, region.address)
        close_in_python(self)
    elif not cache.give_back(region):
        close_in_python(self)
    elif cache.dropped:  # A block has made room for this one.
        cache.stream.context.releases.finalize()
