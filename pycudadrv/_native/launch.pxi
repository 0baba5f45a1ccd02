# Launches with common arguments. `_launch/pack.py` must produce the same bytes.

cdef struct LaunchAttribute:  # CUlaunchAttribute
    int id, padding
    unsigned value[16]

cdef struct LaunchConfig:  # CUlaunchConfig
    unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared
    Word stream
    LaunchAttribute* attributes
    unsigned attribute_count

cdef enum:
    # The argument block is on the stack, so threads never share one.
    MAX_ARGUMENTS = 128
    MAX_BYTES = 1024
    BOX_COUNT = 10
    COOPERATIVE = 2
    CLUSTER_DIMENSION = 4

# What one parameter takes; `pack.fast_rule` makes these.
cdef struct Rule:
    int offset
    int size
    bint integer
    int64_t low
    int64_t high
    bint real
    bint pointer
    uint64_t elements
    uint64_t misalignment
    bint raw

cdef union Value:
    int64_t integer
    double wide
    float narrow

cdef struct Box:
    PyTypeObject* type
    char kind
    int size

cdef Box boxes[BOX_COUNT]
for index, name in enumerate("f4 i4 i8 f8 u4 u8 i2 u2 i1 u1".split()):
    boxes[index] = Box(<PyTypeObject*><PyObject*>numpy.dtype(name).type, ord(name[0]), int(name[1]))


cdef inline bint put_real(Rule* rule, double number, Value* value) noexcept:
    if not rule.real or isnan(number):
        return False
    if rule.size == 8:
        value.wide = number
        return True
    value.narrow = <float>number
    return isinf(number) or not isinf(value.narrow)


cdef inline bint put_integer(Rule* rule, int64_t number, Value* value) noexcept:
    if rule.integer:
        value.integer = number  # A narrower parameter reads the low bytes.
        return rule.low <= number <= rule.high
    # Larger ones would be rounded twice on the way to a float.
    return -(1LL << 53) <= number <= (1LL << 53) and put_real(rule, <double>number, value)


cdef inline bint put_box(Rule* rule, PyObject* given, Value* value) noexcept:
    # NumPy's C ABI puts a scalar's value straight after the object's header.
    cdef void* data = <char*>given + sizeof(PyObject)
    cdef Box* box = boxes
    while box.type != Py_TYPE(<object>given):
        box += 1
        if box == boxes + <int>BOX_COUNT:
            return False
    if rule.raw:
        memcpy(value, data, box.size)
        return box.size == rule.size
    if box.kind == b"f":
        return put_real(rule, (<float*>data)[0] if box.size == 4 else (<double*>data)[0], value)
    cdef bint is_signed = box.kind == b"i"
    cdef int64_t number
    if box.size == 8:
        number = (<int64_t*>data)[0]
        if number < 0 and not is_signed:
            return False
    elif box.size == 4:
        number = <int64_t>(<int32_t*>data)[0] if is_signed else <int64_t>(<uint32_t*>data)[0]
    elif box.size == 2:
        number = <int64_t>(<int16_t*>data)[0] if is_signed else <int64_t>(<uint16_t*>data)[0]
    else:
        number = <int64_t>(<int8_t*>data)[0] if is_signed else <int64_t>(<uint8_t*>data)[0]
    return put_integer(rule, number, value)


cdef class Launcher:
    cdef public unsigned _least_shared, _most_shared
    cdef bint prepared
    cdef Rule* rules
    cdef Py_ssize_t count
    cdef size_t block_size
    cdef Word function
    cdef Driver driver
    cdef Handle module, default_stream
    cdef object remember, name

    def __dealloc__(self):
        PyMem_Free(self.rules)

    def _prepare(self, Word function, rules, Handle module, name):
        if self.rules != NULL:  # __init__ ran twice; the Python path follows the second kernel.
            self.prepared = False
            return
        self.block_size = rules[len(rules) - 1].offset + rules[len(rules) - 1].size if rules else 0
        if len(rules) > MAX_ARGUMENTS or self.block_size > MAX_BYTES:
            return
        context = module.context
        self.function, self.module, self.name = function, module, name
        self.driver, self.default_stream = context.backend.native, context.default_stream
        self.remember = context.backend.recent_launches.append
        cdef Rule* table = <Rule*>PyMem_Calloc(len(rules) + 1, sizeof(Rule))
        if table == NULL:
            raise MemoryError()
        for index, rule in enumerate(rules):
            table[index] = Rule(
                rule.offset, rule.size, rule.integer, rule.low, rule.high, rule.real, rule.pointer,
                rule.elements, rule.misalignment, rule.raw)
        self.count, self.rules, self.prepared = len(rules), table, True

    @classmethod
    def _use_shortcuts(cls):
        # CPython calls a C method directly only if it belongs to the instance's exact class.
        cls.launch = PyDescr_NewMethod(<PyTypeObject*>cls, &LAUNCH)

    @cython.final
    cdef bint attempt(self, Geometry grid, PyObject** given) except -1:
        """Launch and return True, or return False with nothing queued."""
        cdef char[MAX_BYTES + 8] block
        cdef Value value = Value(integer=0)
        cdef (PyObject*)[MAX_ARGUMENTS + 2] leases
        cdef Py_ssize_t index, held = 2
        cdef int overflow, status
        cdef int64_t number
        cdef Rule* rule
        cdef PyObject* argument
        cdef PyObject* region
        cdef PyObject* memory
        cdef Handle stream = self.default_stream if grid._on is None else grid._on

        if not stream.fast or stream.context is not self.module.context:
            return False
        if self.module.lease is None:
            return False
        if not self._least_shared <= grid._shared <= self._most_shared:
            return False
        leases[0], leases[1] = <PyObject*>stream.lease, <PyObject*>self.module.lease

        # No Python code runs from here until the leases are held, so nothing can close.
        for index in range(self.count):
            rule, argument = self.rules + index, given[index]
            if type(<object>argument) is int or type(<object>argument) is bool:
                number = PyLong_AsLongLongAndOverflow(<object>argument, &overflow)
                if overflow or not put_integer(rule, number, &value):
                    return False
            elif type(<object>argument) is float:
                if not put_real(rule, PyFloat_AS_DOUBLE(<object>argument), &value):
                    return False
            elif isinstance(<object>argument, RegionOwner):
                region = <PyObject*>(<RegionOwner>argument)._region
                if <object>region is None:  # A subclass has not called __init__.
                    return False
                memory = <PyObject*>(<Region>region).memory
                if (
                    not rule.pointer
                    or (<Region>region).closed
                    or (<Handle>memory).lease is None
                    or (<Handle>memory).context is not stream.context
                    or not (<Region>region).element & rule.elements
                    or (<Region>region).address & rule.misalignment
                    or not ((<Handle>memory).streams is None or stream in (<Handle>memory).streams)
                ):
                    return False
                value.integer = <int64_t>(<Region>region).address
                leases[held] = <PyObject*>(<Handle>memory).lease
                held += 1
            elif <object>argument is None and rule.pointer:
                value.integer = 0
            elif not put_box(rule, argument, &value):
                return False
            # Offsets ascend, so the excess lands in padding or is overwritten by the next.
            memcpy(block + rule.offset, &value, 8)

        cdef Word on = stream.handle
        for index in range(held):
            Py_INCREF(<object>leases[index])
        with nogil:  # The driver blocks when its queue is full.
            status = self.submit(grid, on, block)
        if status == 0:
            stream.queued = []
        for index in range(held):
            Py_DECREF(<object>leases[index])
        if status == 0:
            self.remember(self.name)
        return status == 0

    @cython.final
    cdef inline int submit(self, Geometry grid, Word stream, char* block) noexcept nogil:
        cdef LaunchAttribute[2] attributes
        cdef LaunchAttribute* attribute = attributes
        if grid._cooperative:
            attribute.id, attribute.value[0] = COOPERATIVE, 1
            attribute += 1
        if grid._cluster_x:
            attribute.id, attribute.value[0] = CLUSTER_DIMENSION, grid._cluster_x
            attribute.value[1], attribute.value[2] = grid._cluster_y, grid._cluster_z
            attribute += 1
        cdef LaunchConfig config = LaunchConfig(
            grid._grid_x, grid._grid_y, grid._grid_z, grid._block_x, grid._block_y, grid._block_z,
            grid._shared, stream, &attributes[0], attribute - attributes)
        cdef size_t size = self.block_size
        # CU_LAUNCH_PARAM_BUFFER_POINTER, _BUFFER_SIZE and _END.
        cdef (void*)[5] extra = [<void*>1, block, <void*>2, &size, NULL]
        return self.driver.launch(<Word>&config, self.function, stream, <Word>extra if size else 0)


# Written against the C API, because `def launch(self, grid, *args)` would build a tuple.
cdef object launch(Launcher self, PyObject** args, Py_ssize_t count):
    cdef PyObject** given = args + 1
    cdef Py_ssize_t index, given_count = count - 1
    if count == 2 and isinstance(<object>args[1], Slots):
        given_count = len((<Slots>args[1])._values)
        given = PySequence_Fast_ITEMS((<Slots>args[1])._values)
    if not (
        self.prepared
        and given_count == self.count
        and isinstance(<object>args[0], Geometry)
        and self.attempt(<Geometry>args[0], given)
    ):
        everything = [<object>args[index] for index in range(count)] or [None]
        self._launch_checked(everything[0], tuple(everything[1:]))


DOC = f"launch($self, grid, /, *args)\n--\n\n{stand_ins.Launcher.launch.__doc__}".encode()
cdef PyMethodDef LAUNCH = PyMethodDef(b"launch", <void*>launch, METH_FASTCALL, DOC)
