# Building a grid from plain integers, tuples of them and a stream.

cdef enum:
    GRID_ARGUMENTS = 4

cdef object Grid, GridStream, cover_in_python, DEFAULT_BLOCK
# The last grid without a stream, to fill again once nobody else has it. One with a stream would
# keep that alive.
cdef Geometry spare_grid = None
cdef tuple GRID_NAMES = ("grid", "block", "shared_mem_bytes", "stream")
cdef object DEPENDENT = "dependent"
cdef tuple COVERING_NAMES = ("extent", *GRID_NAMES[1:])

# `torch.export` runs a program on symbolic sizes, and what it launches must be recorded, not run.
cdef dict export_state = None
cdef object export_key, make_symbolic


def watch_exports(dict state, key, make_grid):
    global export_state, export_key, make_symbolic
    export_state, export_key, make_symbolic = state, key, make_grid


cdef inline bint is_exporting() except -1:
    return export_state is not None and export_state[export_key] is True


cdef object symbolic_grid(covers, tuple given):
    return make_symbolic(covers, *given) if make_symbolic is not None else None


cdef inline bint read_size(given, int64_t* size) except -1:
    cdef int overflow
    size[0] = PyLong_AsLongLongAndOverflow(given, &overflow) if type(given) is int else -1
    return size[0] >= 0


cdef inline bint read_extents(given, int64_t* sizes) except -1:
    cdef Py_ssize_t axis
    sizes[1] = sizes[2] = 1
    if not isinstance(given, tuple):  # Which torch.Size is.
        return read_size(given, sizes)
    if not 1 <= len(<tuple>given) <= 3:
        return False
    for axis in range(len(<tuple>given)):
        if not read_size((<tuple>given)[axis], sizes + axis):
            return False
    return True


cdef Geometry build(PyObject** args, Py_ssize_t count, tuple names, bint covering):
    """Return the grid, or None if it takes Python to check these arguments."""
    global spare_grid
    cdef PyObject* given[GRID_ARGUMENTS]
    cdef tuple known = COVERING_NAMES if covering else GRID_NAMES
    cdef Py_ssize_t index, slot
    cdef int64_t blocks[3]
    cdef int64_t threads[3]
    cdef int64_t shared = 0
    cdef bint dependent = False
    if count > GRID_ARGUMENTS:
        return None
    for index in range(GRID_ARGUMENTS):
        given[index] = args[index] if index < count else NULL
    for index in range(len(names)):
        for slot in range(count, GRID_ARGUMENTS):
            if names[index] is known[slot]:  # Python interns the keywords of a call.
                given[slot] = args[count + index]
                break
        else:
            if names[index] is not DEPENDENT or type(<object>args[count + index]) is not bool:
                return None
            dependent = <object>args[count + index] is True
    if covering and given[1] == NULL:
        given[1] = <PyObject*>DEFAULT_BLOCK
    if given[0] == NULL or given[1] == NULL:
        return None
    if not (read_extents(<object>given[0], blocks) and read_extents(<object>given[1], threads)):
        return None
    stream = None if given[3] == NULL else <object>given[3]
    if given[2] != NULL and not read_size(<object>given[2], &shared):
        if stream is not None:
            return None
        shared, stream = 0, <object>given[2]
    for index in range(3):
        if covering:
            if not (blocks[index] and threads[index]):
                return None
            blocks[index] = (blocks[index] - 1) // threads[index] + 1
        if (blocks[index] | threads[index] | shared) >> 32:
            return None
    cdef Geometry grid
    if stream is None:
        if Py_REFCNT(<PyObject*>spare_grid) > 1:
            spare_grid = Geometry.__new__(Grid)
        grid = spare_grid
        grid._on, grid._cluster_x, grid._cooperative = None, 0, False
        grid._has_priority, grid._window = False, None
    elif PyObject_TypeCheck(stream, <PyTypeObject*>GridStream):
        grid = Geometry.__new__(Grid)
        grid._on = stream._resource
    elif hasattr(stream, "__cuda_stream__"):
        grid = Geometry.__new__(Grid)
    else:
        return None
    grid._grid_x, grid._grid_y, grid._grid_z = blocks[0], blocks[1], blocks[2]
    grid._block_x, grid._block_y, grid._block_z = threads[0], threads[1], threads[2]
    grid._shared, grid._stream, grid._covers_nothing = shared, stream, False
    grid._dependent = dependent
    return grid


# Python calls this for `CudaGrid(...)`, but not for a subclass.
cdef object construct_grid(kind, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    cdef tuple names = <tuple>keywords if keywords else ()
    grid = build(args, count, names, False)
    if grid is not None:
        return grid
    given = positional(args, count), named(args + count, names)
    return symbolic_grid(False, given) or call_class(kind, given[0], given[1])


cdef object covering(PyObject* _, PyObject** args, Py_ssize_t count, PyObject* keywords):
    cdef tuple names = <tuple>keywords if keywords else ()
    grid = build(args, count, names, True)
    if grid is not None:
        return grid
    given = positional(args, count), named(args + count, names)
    return symbolic_grid(True, given) or cover_in_python(*given[0], **given[1])


cdef bytes COVERING_DOC
cdef PyMethodDef COVERING = PyMethodDef(
    b"covering", <void*>covering, METH_FASTCALL | METH_KEYWORDS, NULL)


cdef take_over_grids(kind, stream_class):
    global Grid, GridStream, cover_in_python, DEFAULT_BLOCK, COVERING_DOC
    Grid, GridStream, cover_in_python = kind, stream_class, kind.covering
    code, defaults = cover_in_python.__code__, cover_in_python.__defaults__
    DEFAULT_BLOCK, optional = defaults[0], zip(code.co_varnames[1:code.co_argcount], defaults)
    listed = ", ".join([f"{name}={value!r}" for name, value in optional])
    keywords = ", ".join([f"{k}={v!r}" for k, v in cover_in_python.__kwdefaults__.items()])
    listed = f"{listed}, *, {keywords}"
    COVERING_DOC = f"covering(extent, {listed})\n--\n\n{cover_in_python.__doc__}".encode()
    COVERING.ml_doc = COVERING_DOC
    kind.covering = PyCFunction_New(&COVERING, NULL)
    set_constructor(kind, <void*>construct_grid)
