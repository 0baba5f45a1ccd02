# Calls of the upper packages that need no second check; see `_common/memo.py` and
# `algorithms/_plans.py`.

cdef enum:
    WIDEST_ALIGNMENT = 16  # No kernel is compiled for a coarser one.
    MOST_ARRAYS = 32

cdef struct Spans:  # Of a call's arrays so far.
    PyObject* arrays[MOST_ARRAYS]
    Word starts[MOST_ARRAYS]
    Word ends[MOST_ARRAYS]
    int count

cdef object GENERIC = numpy.generic, DTYPE = numpy.dtype, VALUES = "values"


cdef int add_array(list kinds, Spans* spans, given) except -1:
    """Add an array's device, dtype, shape, layout and alignment, and how it overlaps the others."""
    cdef Facts facts
    cdef Region region
    cdef LibraryState library
    cdef Word start, length
    cdef int index
    cdef bint is_contiguous, read_only
    if type(given) is Buffer:
        region = region_of(<RegionOwner>given)
        if region.closed or not is_open(region.memory):
            raise LookupError
        device, dtype, shape = region.memory.context, region.dtype, region.shape
        start, length = region.address, region.length
        is_contiguous, read_only = region.strides is None, region.memory.read_only
    else:
        if (library := library_of(given)) is None:
            raise LookupError
        found = read_array(library, given, None, &facts)
        if facts.tensor.device_type != DL_CUDA or not facts.element:
            raise LookupError
        device, start = facts.tensor.device_id, facts.address
        is_contiguous, read_only = facts.is_contiguous, facts.flags & DL_READ_ONLY
        if library.is_cupy:
            dtype, shape, length = found, given.shape, given.nbytes
        else:
            dtype, length = None, facts.tensor.bits // 8
            shape = PyBytes_FromStringAndSize(<char*>facts.tensor.shape, 8 * facts.tensor.ndim)
            for index in range(facts.tensor.ndim):
                length *= facts.tensor.shape[index]
            kinds.append(facts.element)
    if spans.count == MOST_ARRAYS:
        raise LookupError
    kinds.append(device)
    kinds.append(shape)
    kinds.append(start % WIDEST_ALIGNMENT * 4 + is_contiguous * 2 + read_only)
    if dtype is not None:  # Equal dtypes may differ, as in their metadata.
        kinds.append(dtype)
        kinds.append(<Word><PyObject*>dtype)
    for index in range(spans.count):
        if spans.arrays[index] == <PyObject*>given or (
            start < spans.ends[index] and spans.starts[index] < start + length
        ):
            offset = <int64_t>(start - spans.starts[index])
            kinds.append((index, offset, spans.arrays[index] == <PyObject*>given))
    index, spans.count = spans.count, spans.count + 1
    spans.arrays[index] = <PyObject*>given
    spans.starts[index], spans.ends[index] = start, start + length
    return 0


cdef int add_kinds(list kinds, list variables, Spans* spans, tuple items, constants) except -1:
    """Add each item's kind. An array also joins `variables`; anything else counts by its value."""
    for given in items:
        kind = type(given)
        kinds.append(kind)
        if given is None:
            continue
        if kind is str or kind is int or kind is bool or kind is range:
            kinds.append(given)
        elif kind is float:
            kinds.append(given.hex())  # 0.0 equals -0.0.
        elif kind is tuple:
            kinds.append(len(<tuple>given))
            add_kinds(kinds, variables, spans, given, constants)
        elif kind is Buffer or kind in libraries_by_type:
            add_array(kinds, spans, given)
            variables.append(given)
        elif kind in constants or (kind is type and given.__module__ in ("numpy", "builtins")):
            kinds.append(given)
        elif isinstance(given, DTYPE) and given.isbuiltin == 1:
            kinds.append(given)
        elif isinstance(given, GENERIC) and given.dtype.isbuiltin == 1:
            kinds.append(given.tobytes())
        else:
            raise LookupError
    return 0


cpdef tuple kinds_of(state, tuple arguments, dict keywords, tuple constants, list variables):
    cdef list kinds = [state]
    cdef Spans spans
    spans.count = 0
    try:
        add_kinds(kinds, variables, &spans, arguments, constants)
        if keywords:
            for name, given in keywords.items():
                if name != VALUES:
                    kinds.append(name)
                    add_kinds(kinds, variables, &spans, (given,), constants)
            if (values := keywords.get(VALUES)) is not None:
                for name, given in (<dict?>values).items():
                    kinds.append((name, type(given)))
                    if not (type(given) in (int, float, bool) or isinstance(given, GENERIC)):
                        add_array(kinds, &spans, given)
                    variables.append(given)
    except Exception:  # If that is an error, such as a closed buffer, the checks will word it.
        return None
    return tuple(kinds)


@cython.final
cdef class LaunchPlan:
    cdef list allocations, launches, constants
    cdef object result

    def __init__(self, list allocations, list launches, list constants, result):
        # Only their descriptions, since a plan must keep no memory and no stream alive.
        self.allocations = [
            (each._region.length, each.dtype, each.shape, each._region.element, cleared)
            for each, cleared in allocations]
        self.launches = [
            (<Launcher?>kernel, grid._grid_x, grid._block_x, grid._shared, places)
            for kernel, grid, places in launches]
        self.constants, self.result = constants, result

    cdef run(self, device, stream, list slots):
        cdef DeviceState state = state_of(device)
        cdef StreamState on
        cdef RegionOwner buffer
        cdef Geometry grid
        cdef PyObject* arguments[MAX_ARGUMENTS + 1]
        cdef Py_ssize_t index
        cdef Uses uses
        ours = stream if stream is not None and isinstance(stream, Stream) else None
        if stream is None:
            uses.library_count = 0
            add_libraries_among(state, &uses, slots)
            on = stream_for(state, &uses)
        elif ours is not None:
            on = stream._resource
        else:
            on = state.adopted.as_named(stream)
        for length, dtype, shape, element, cleared in self.allocations:
            if (buffer := allocate(device, length, on)) is None:
                buffer = Buffer(device, length, Stream._shared(device, on))
            buffer._region.dtype, buffer._region.shape = dtype, shape
            buffer._region.element = element
            if cleared and not queue_fill(buffer._region, b"\0", cleared, on):
                buffer.fill_byte(0, cleared, stream=Stream._shared(device, on))
            slots.append(buffer)
        slots += self.constants
        for kernel, blocks, threads, shared, places in self.launches:
            grid = Geometry.__new__(Grid)
            grid._grid_x, grid._block_x, grid._shared = blocks, threads, shared
            grid._grid_y = grid._grid_z = grid._block_y = grid._block_z = 1
            grid._on, grid._stream = on, ours
            arguments[0] = <PyObject*>grid
            for index in range(len(<tuple>places)):
                arguments[index + 1] = <PyObject*>slots[<Py_ssize_t>(<tuple>places)[index]]
            launch(<Launcher>kernel, arguments, len(<tuple>places) + 1, NULL)
        if type(self.result) is tuple:
            return tuple([slots[place] for place in self.result])
        return slots[self.result]


def repeat_plan(dict plans, policy_type, refusals, otherwise, tuple args, dict keywords):
    cdef list variables = []
    if not args and "policy" in keywords:
        args = (keywords.pop("policy"),)
    if args and type(policy := args[0]) is policy_type:
        plan = plans.get(kinds_of(policy._target, args[1:], keywords, (), variables))
        if plan is not None:
            try:
                return (<LaunchPlan?>plan).run(policy._device, policy._stream, variables)
            except refusals:
                pass
    return otherwise(*args, **keywords)
