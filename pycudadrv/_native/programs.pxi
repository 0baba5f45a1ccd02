# A program's kernels, which find their instance and their device.

cdef enum:
    MOST_NESTING = 8


cdef inline bint is_number(given) noexcept:
    return type(given) is int or type(given) is float or type(given) is bool or given is None


cdef inline object parts_of(given):
    """Return what a struct or a list holds, or None for anything else."""
    if isinstance(given, (tuple, list)):
        return given
    if isinstance(given, dict):
        return given.values()
    return (<Slots>given)._values if isinstance(given, Slots) else None


cdef object home_of(given, int depth):
    """Return the context of a buffer, or the GPU's ordinal for a known library's array."""
    cdef Facts facts
    if is_number(given):
        return None
    if (library := libraries_by_type.get(type(given))) is not None:
        read_array(library, given, None, &facts)
        return facts.tensor.device_id if facts.tensor.device_type == DL_CUDA else None
    if isinstance(given, RegionOwner):
        return region_of(<RegionOwner>given).memory.context
    if depth < MOST_NESTING and (parts := parts_of(given)) is not None:
        for part in parts:
            if (home := home_of(part, depth + 1)) is not None:
                return home
    return None


cdef inline bint have_same_types(first, second) except -1:
    """Equal keys may be different arguments, as 1, 1.0 and True are."""
    cdef Py_ssize_t index
    if type(first) is not type(second):
        return False
    if type(first) is tuple:
        for index in range(PyTuple_GET_SIZE(first)):
            if type((<tuple>first)[index]) is not type((<tuple>second)[index]):
                return False
    return True


cdef inline bint are_identical(first, second) noexcept:
    cdef Py_ssize_t index
    if type(first) is not tuple or type(second) is not tuple:
        return first is second
    for index in range(min(PyTuple_GET_SIZE(first), PyTuple_GET_SIZE(second))):
        if PyTuple_GET_ITEM(first, index) != PyTuple_GET_ITEM(second, index):
            return False
    return PyTuple_GET_SIZE(first) == PyTuple_GET_SIZE(second)


cdef class Dispatcher:
    cdef readonly dict _instances, _launchers
    # What was last found in each, which the next call nearly always needs again.
    cdef tuple last_instance
    cdef Launcher last_launcher

    def __cinit__(self):
        self._instances, self._launchers = {}, {}

    @classmethod
    def _use_shortcuts(cls):
        global DISPATCH_DOC
        DISPATCH_DOC = take_over_launch(cls, &DISPATCH)

    def __getitem__(self, arguments):
        if self.last_instance is not None and are_identical(self.last_instance[0], arguments):
            return self.last_instance[1]
        try:
            found = self._instances.get(arguments)
        except TypeError:
            found = None
        if found is not None and have_same_types((<tuple>found)[0], arguments):
            self.last_instance = arguments, (<tuple>found)[1]
            return (<tuple>found)[1]
        return self._instance(arguments)


cdef object dispatch(Dispatcher self, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef Py_ssize_t index, total = count + (0 if names == NULL else len(<tuple>names))
    cdef Launcher last = self.last_launcher
    if last is not None:
        for index in range(1, total):
            # The launch reads it anyway, and declines if it is another device's.
            if type(<object>args[index]) is last.array_type or type(<object>args[index]) is Buffer:
                if launch_quickly(last, args, count, names):
                    return None
                break
    home = None
    if count and isinstance(<object>args[0], Geometry):
        try:
            for index in range(1, total):
                if (home := home_of(<object>args[index], 0)) is not None:
                    break
        except Exception:  # Another library's refusal. Python will meet it too, and word it.
            pass
        if home is None and (<Geometry>args[0])._on is not None:
            home = (<Geometry>args[0])._on.context
    found = self._launchers.get(home)
    if found is not None and (<Handle>(<tuple>found)[1]).lease is not None:
        self.last_launcher = last = (<tuple>found)[0]
        return launch(last, args, count, names)
    launch_in_python(self, args, count, names)


cdef bytes DISPATCH_DOC
cdef PyMethodDef DISPATCH = PyMethodDef(
    b"launch", <void*>dispatch, METH_FASTCALL | METH_KEYWORDS, NULL)
