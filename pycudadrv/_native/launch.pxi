# Launches with common arguments. `CudaKernel._launch_checked` must do the same.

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
    MAX_RULES = 512  # With those of structs' members. `rules.MOST` is the same.
    MAX_BYTES = 4096
    ITEM_SHIFT = 46  # As in `_bounds/layout.py`.
    COOPERATIVE = 2
    CLUSTER_DIMENSION = 4
    STREAM_SERIALIZATION = 6
    PRIORITY = 8

# One launch in the making.
cdef struct Call:
    char block[MAX_BYTES + 8]
    PyObject* kept[4 * MAX_RULES + 2]  # Leases and more, until the driver has returned.
    PyObject* memories[MAX_RULES]
    PyObject* arrays[MAX_RULES]
    Uses uses
    PyObject* written[MAX_RULES]  # The arrays whose library, `told`, counts writes.
    PyObject* on_write[MAX_RULES]  # For views of such arrays.
    Py_ssize_t kept_count, written_count, on_write_count
    PyObject* told

cdef int watchers = 0
cdef object handle_of
cdef object Buffer  # Quicker to recognise than its base.
# For the array behind a tensor map.
cdef Rule ANY_ARRAY
ANY_ARRAY.pointer, ANY_ARRAY.strided, ANY_ARRAY.elements = True, True, <Word>-1


cdef inline PyObject* keep(Call* call, thing) noexcept:
    Py_INCREF(thing)
    call.kept[call.kept_count] = <PyObject*>thing
    call.kept_count += 1
    return <PyObject*>thing


cdef inline void put_slot(Call* call, Rule* rule, Word address, Word length, Word item_size) noexcept:
    """Tell a checked kernel an array's bounds, as `_memory/bounds.py` does."""
    cdef Word[3] slot = [address, length, rule.slot_number]
    if not item_size >> 64 - ITEM_SHIFT:
        slot[2] |= item_size << ITEM_SHIFT
    memcpy(call.block + rule.slot, slot, sizeof(slot))


cdef void exit_with_failure() noexcept:
    exit(1)


def fail_at_exit():
    Py_AtExit(exit_with_failure)


cdef bint note_write(Call* call, Rule* rule, Handle memory) except -1:
    """Return whether the kernel may have memory that minds being written."""
    if not may_write(rule):
        return True
    call.on_write[call.on_write_count] = keep(call, memory.on_write)
    call.on_write_count += 1
    return not memory.read_only


cdef bytes take_over_launch(cls, PyMethodDef* method):
    """Return the docstring, which the caller must keep."""
    text = f"launch($self, grid, /, *args, **keywords)\n--\n\n{cls.launch.__doc__}".encode()
    method.ml_doc = text
    # CPython calls a C method directly only if it belongs to the instance's exact class.
    cls.launch = PyDescr_NewMethod(<PyTypeObject*>cls, method)
    return text


def count_watchers(int change):
    global watchers
    watchers += change


cdef class Launcher:
    cdef public unsigned _least_shared, _most_shared
    cdef public dict _positions
    cdef bint prepared
    cdef list rule_objects
    cdef Rule* rules
    cdef Py_ssize_t count
    cdef size_t block_size
    cdef Word function
    cdef Driver driver
    cdef Handle module
    cdef DeviceState state
    cdef object remember, name
    # With bounds checks: the hidden parameter, which ends the block, and what a report sets.
    cdef bytes hidden
    cdef uint32_t* alarm
    # The last of each that was looked up, which the next launch nearly always needs again.
    cdef object array_type
    cdef LibraryState library
    cdef list last_names
    cdef uint8_t last_positions[MAX_ARGUMENTS]

    def __dealloc__(self):
        PyMem_Free(self.rules)

    def _prepare(self, Word function, list rules, Py_ssize_t count, Handle module, name, tuple added):
        if self.rules != NULL:  # __init__ ran twice; the Python path follows the second kernel.
            self.prepared = False
            return
        self.block_size = rules[count - 1].offset + rules[count - 1].size if count else 0
        if added is not None:
            self.hidden, self.alarm = added[1], <uint32_t*><Word>added[2]
            self.block_size = added[0] + len(self.hidden)
        if count > MAX_ARGUMENTS or len(rules) > MAX_RULES or self.block_size > MAX_BYTES:
            return
        self.function, self.module, self.name = function, module, name
        self.state, self.driver = module.context, module.context.driver()
        self.remember = self.state.backend.recent_launches.append
        self.rules = <Rule*>PyMem_Calloc(len(rules) + 1, sizeof(Rule))
        if self.rules == NULL:
            raise MemoryError()
        for index, rule in enumerate(rules):
            read_rule(rule, self.rules + <Py_ssize_t>index)
        self.rule_objects, self.last_names = rules, [None] * count
        self.count, self.prepared = count, True

    @classmethod
    def _use_shortcuts(cls, find_handle):
        global handle_of, LAUNCH_DOC
        handle_of = find_handle
        LAUNCH_DOC = take_over_launch(cls, &LAUNCH)

    @cython.final
    cdef bint bind(self, PyObject** args, Py_ssize_t count, tuple names, PyObject** bound) except -1:
        """Put the arguments in their order, and return whether each was given once."""
        cdef Py_ssize_t index, at
        cdef PyObject* found
        if self._positions is None or count + len(names) != self.count:
            return False
        memcpy(bound, args, count * sizeof(PyObject*))
        for index in range(len(names)):  # Python has seen to it that they differ.
            if names[index] is not self.last_names[index]:
                found = PyDict_GetItem(self._positions, names[index])
                if found == NULL:
                    return False
                self.last_positions[index], self.last_names[index] = <object>found, names[index]
            if not count <= (at := self.last_positions[index]) < self.count:
                return False
            bound[at] = args[count + index]
        return True

    @cython.final
    cdef bint attempt(self, Geometry grid, PyObject** given) except -1:
        """Launch and return True, or return False with nothing queued."""
        cdef Call call
        cdef Py_ssize_t index
        cdef bint launched
        call.kept_count = call.written_count = call.on_write_count = 0
        call.uses.memories, call.uses.arrays = call.memories, call.arrays
        call.uses.memory_count = call.uses.array_count = call.uses.library_count = 0
        try:
            try:
                launched = self.gather(&call, grid, given)
            except Exception:  # Another library's refusal. Python will meet it too, and word it.
                launched = False
            launched = launched and self.queue(&call, grid)
        finally:
            for index in range(call.kept_count):
                Py_DECREF(<object>call.kept[index])
        return launched

    @cython.final
    cdef inline bint gather(self, Call* call, Geometry grid, PyObject** given) except -1:
        """Check and pack the arguments. Asking another library may let other threads run."""
        cdef Py_ssize_t index
        cdef char* hidden = NULL
        if self.alarm != NULL:
            if not self.state.backend.alive or self.alarm[0]:  # A forked child lacks its page.
                return False
            hidden = call.block + self.block_size - len(self.hidden)
            memcpy(hidden, <char*>self.hidden, len(self.hidden))
        for index in range(self.count):
            # Offsets ascend, so the excess lands in padding or is overwritten by the next.
            if not self.put(call, grid, self.rules + index, given[index], 8):
                return False
        if hidden != NULL:
            memcpy(hidden, <char*>self.hidden, 8)
        return True

    @cython.final
    cdef inline bint put(
        self, Call* call, Geometry grid, Rule* rule, PyObject* argument, size_t width
    ) except -1:
        cdef Value value = Value(integer=0)
        cdef int overflow
        cdef int64_t number
        if type(<object>argument) is int or type(<object>argument) is bool:
            number = PyLong_AsLongLongAndOverflow(<object>argument, &overflow)
            if overflow or not put_integer(rule, number, &value):
                return False
        elif type(<object>argument) is float:
            if not put_real(rule, PyFloat_AS_DOUBLE(<object>argument), &value):
                return False
        elif type(<object>argument) is self.array_type:
            if not self.put_foreign(call, rule, self.library, <object>argument, &value):
                return False
        elif type(<object>argument) is Buffer or isinstance(<object>argument, RegionOwner):
            if not self.put_buffer(call, grid, rule, (<RegionOwner>argument)._region, &value):
                return False
        else:
            return self.put_other(call, grid, rule, argument, width)
        if width == 8:  # A constant, for which the compiler makes no call.
            memcpy(call.block + rule.offset, &value, 8)
        else:
            memcpy(call.block + rule.offset, &value, width)
        return True

    @cython.final
    cdef bint put_other(
        self, Call* call, Geometry grid, Rule* rule, PyObject* argument, size_t width
    ) except -1:
        """The rarer arguments, apart so that they do not slow `put`."""
        cdef Value value = Value(integer=0)
        cdef Box* box
        if <object>argument is None and rule.pointer:
            if rule.slot:
                put_slot(call, rule, 0, 0, 0)
        elif (box := box_of(argument)) != NULL:
            if not put_box(rule, box, argument, &value):
                return False
        elif isinstance(<object>argument, (tuple, dict)):
            return self.put_members(call, grid, rule, <object>argument)
        elif (library := libraries_by_type.get(type(<object>argument))) is not None:
            self.array_type, self.library = type(<object>argument), library
            if not self.put_foreign(call, rule, library, <object>argument, &value):
                return False
        elif rule.takes_complex and type(<object>argument) in COMPLEX:
            parts = (<object>argument).real, (<object>argument).imag
            return self.put_members(call, grid, rule, parts)
        elif isinstance(<object>argument, MapOwner):
            return self.put_map(call, grid, rule, <MapOwner>argument)
        else:
            keep(call, <object>argument)
            find_bfloat16()
            return put_struct(rule, <object>argument, call.block + rule.offset)
        memcpy(call.block + rule.offset, &value, width)
        return True

    @cython.final
    cdef bint put_members(self, Call* call, Geometry grid, Rule* rule, given) except -1:
        """Pack a struct from a tuple or a dict, as `_launch/structs.py` does."""
        if not rule.member_count:
            return False
        memset(call.block + rule.offset, 0, rule.size)
        if type(given) is dict:
            return rule.has_names and self.put_named(call, grid, rule, given) == len(<dict>given)
        if type(given) is not tuple and not (isinstance(given, tuple) and has_agreed(rule, type(given))):
            return False
        return self.put_items(call, grid, rule, given, 0) == PyTuple_GET_SIZE(given)

    @cython.final
    cdef Py_ssize_t put_items(
        self, Call* call, Geometry grid, Rule* rule, given, Py_ssize_t at
    ) except -2:
        """Give each member its items from `at` on. Return where the rest begin, or -1."""
        cdef Rule* member
        cdef PyObject* item
        cdef int index
        for index in range(rule.member_count):
            if not 0 <= at < PyTuple_GET_SIZE(given):
                return -1
            member, item = self.rules + rule.first_member + index, PyTuple_GET_ITEM(given, at)
            if self.put(call, grid, member, item, min(member.size, 8)):
                at += 1
            elif member.member_count and self.is_single(item):
                at = self.put_items(call, grid, member, given, at)
            else:
                return -1
        return at

    @cython.final
    cdef inline bint is_single(self, PyObject* item) except -1:
        """Return whether an item is a number or an array, which may start a member of several."""
        kind = type(<object>item)
        return (
            kind is int or kind is float or kind is bool or <object>item is None
            or box_of(item) != NULL or isinstance(<object>item, RegionOwner) or kind in libraries_by_type)

    @cython.final
    cdef Py_ssize_t put_named(self, Call* call, Geometry grid, Rule* rule, dict given) except -2:
        """Return how many of the dict's items the members took, or -1."""
        cdef Py_ssize_t taken, count = 0
        cdef Rule* member
        cdef int index
        for index in range(rule.member_count):
            member = self.rules + rule.first_member + index
            if not <str>member.name:  # A base, whose members count as the struct's own.
                taken = self.put_named(call, grid, member, given) if member.member_count else -1
            elif (item := given.get(<str>member.name, given)) is not given:
                taken = 1 if self.put(call, grid, member, <PyObject*>item, min(member.size, 8)) else -1
            else:
                taken = -1
            if taken < 0:
                return -1
            count += taken
        return count

    @cython.final
    cdef inline bint put_foreign(
        self, Call* call, Rule* rule, LibraryState library, given, Value* value
    ) except -1:
        cdef Facts facts
        if not rule.pointer:
            return False
        call.arrays[call.uses.array_count] = keep(call, given)  # A `Parameters` may drop it.
        call.uses.array_count += 1
        found = read_array(library, given, None, &facts)
        value.integer = <int64_t>facts.address
        if not (
            facts.tensor.device_type == DL_CUDA
            and facts.tensor.device_id == self.state.gpu
            and not facts.address & rule.misalignment
            and (rule.strided or facts.is_contiguous)
            and (facts.element & rule.elements or (library.is_cupy and has_agreed(rule, found)))
        ):
            return False
        if rule.slot and not self.put_foreign_slot(call, rule, &facts, given, found if library.is_cupy else None):
            return False
        if not call.uses.library_count or call.uses.libraries[0] != <PyObject*>library:
            add_library(self.state, &call.uses, library)
        if library.report_write is not None and may_write(rule):
            call.told, call.written[call.written_count] = <PyObject*>library, <PyObject*>given
            call.written_count += 1
        return not (facts.flags > 0 and facts.flags & DL_READ_ONLY and may_write(rule))

    @cython.final
    cdef bint put_foreign_slot(self, Call* call, Rule* rule, Facts* facts, given, cupy_dtype) except -1:
        cdef Word item_size, length
        cdef int axis
        if cupy_dtype is not None:
            item_size, length = cupy_dtype.itemsize, given.nbytes
        else:
            length = item_size = facts.tensor.bits // 8
            for axis in range(facts.tensor.ndim):
                length *= facts.tensor.shape[axis]
        put_slot(call, rule, facts.address, length, item_size)
        return facts.is_contiguous and (cupy_dtype is not None or facts.element)

    @cython.final
    cdef bint put_map(self, Call* call, Geometry grid, Rule* rule, MapOwner given) except -1:
        cdef Value value
        cdef Word address = given._address
        cdef Rule any_array = ANY_ARRAY
        if given._data is None or not rule.takes_struct or rule.size != len(given._data):
            return False
        memcpy(call.block + rule.offset, <char*>given._data, rule.size)
        array, any_array.writes = given._array, may_write(rule)
        if isinstance(array, RegionOwner):
            return self.put_buffer(call, grid, &any_array, (<RegionOwner>array)._region, &value)
        return (
            (library := libraries_by_type.get(type(array))) is not None
            and self.put_foreign(call, &any_array, library, array, &value)
            and <Word>value.integer == address)

    @cython.final
    cdef inline bint takes(self, Rule* rule, Region region) except -1:
        return (
            region is not None  # A subclass may not have called __init__.
            and rule.pointer
            and (region.element & rule.elements != 0 or has_agreed(rule, region.dtype))
            and not region.closed
            and is_open(region.memory)
            and region.memory.context is self.state
            and not region.address & rule.misalignment
            and (region.strides is None or rule.strided)
            and region.memory.table is None)

    @cython.final
    cdef inline bint put_buffer(
        self, Call* call, Geometry grid, Rule* rule, Region region, Value* value
    ) except -1:
        if not self.takes(rule, region):
            return False
        cdef Handle memory = region.memory
        value.integer = <int64_t>region.address
        if rule.slot:
            if region.strides is not None:
                return False
            put_slot(call, rule, region.address, region.length, 0 if region.dtype is None else region.dtype.itemsize)
        keep(call, memory.lease)
        if memory.streams is not None or memory.shared:
            call.memories[call.uses.memory_count] = keep(call, memory)
            call.uses.memory_count += 1
            add_libraries_of(self.state, &call.uses, memory)
        return not (memory.read_only or memory.on_write is not None) or note_write(call, rule, memory)

    @cython.final
    cdef inline bint queue(self, Call* call, Geometry grid) except -1:
        cdef StreamState stream = grid._on
        cdef Py_ssize_t index
        cdef int status
        if stream is None and grid._stream is None:
            stream = stream_for(self.state, &call.uses)
        elif stream is None:
            stream = self.state.named_streams.get(handle_of(grid._stream))
        if stream is None or not stream.fast or stream.context is not self.state:
            return False
        if self.module.lease is None:
            return False
        if not self._least_shared <= grid._shared <= self._most_shared:
            return False
        if grid._window is not None or (grid._dependent and not self.driver.overlaps):
            return False
        cdef Word on = stream.raw_handle
        keep(call, stream.lease)
        keep(call, self.module.lease)
        if not order_quickly(stream, &call.uses):
            return False
        with nogil:  # The driver blocks when its queue is full.
            status = self.submit(grid, on, call.block)
        if status:
            return False
        self.remember(self.name)
        call.uses.holds_arrays = grid._on is not None and grid._stream is not None
        order_after(stream, &call.uses)
        for index in range(call.written_count):
            report_write(<LibraryState>call.told, <object>call.written[index])
        for index in range(call.on_write_count):
            (<object>call.on_write[index])()
        return True

    @cython.final
    cdef inline int submit(self, Geometry grid, Word stream, char* block) noexcept nogil:
        cdef LaunchAttribute[4] attributes
        cdef LaunchConfig config = config_of(grid, stream, attributes)
        cdef size_t size = self.block_size
        # CU_LAUNCH_PARAM_BUFFER_POINTER, _BUFFER_SIZE and _END.
        cdef (void*)[5] extra = [<void*>1, block, <void*>2, &size, NULL]
        return self.driver.launch(<Word>&config, self.function, stream, <Word>extra if size else 0)


cdef inline LaunchConfig config_of(
    Geometry grid, Word stream, LaunchAttribute* attributes
) noexcept nogil:
    cdef LaunchAttribute* attribute = attributes
    if grid._cooperative:
        attribute.id, attribute.value[0] = COOPERATIVE, 1
        attribute += 1
    if grid._cluster_x:
        attribute.id, attribute.value[0] = CLUSTER_DIMENSION, grid._cluster_x
        attribute.value[1], attribute.value[2] = grid._cluster_y, grid._cluster_z
        attribute += 1
    if grid._dependent:
        attribute.id, attribute.value[0] = STREAM_SERIALIZATION, 1
        attribute += 1
    if grid._has_priority:
        attribute.id, attribute.value[0] = PRIORITY, <unsigned>grid._priority
        attribute += 1
    return LaunchConfig(
        grid._grid_x, grid._grid_y, grid._grid_z, grid._block_x, grid._block_y, grid._block_z,
        grid._shared, stream, attributes, attribute - attributes)


cdef inline bint launch_quickly(
    Launcher self, PyObject** args, Py_ssize_t count, PyObject* names
) except -1:
    cdef PyObject** given = args + 1
    cdef PyObject* bound[MAX_ARGUMENTS]
    cdef bint is_usual = self.prepared and not watchers and count and isinstance(<object>args[0], Geometry)
    cdef list values
    if names != NULL:
        is_usual, given = is_usual and self.bind(given, count - 1, <tuple>names, bound), bound
    elif count == 2 and isinstance(<object>args[1], Slots):
        values = (<Slots>args[1])._values
        is_usual, given = is_usual and len(values) == self.count, PySequence_Fast_ITEMS(values)
    else:
        is_usual = is_usual and count - 1 == self.count
    return is_usual and not is_exporting() and self.attempt(<Geometry>args[0], given)


# Written against the C API, because `def launch(self, grid, *args)` would build a tuple.
cdef object launch(Launcher self, PyObject** args, Py_ssize_t count, PyObject* names):
    if not launch_quickly(self, args, count, names):
        launch_in_python(self, args, count, names)


cdef launch_in_python(kernel, PyObject** args, Py_ssize_t count, PyObject* names):
    everything = positional(args, count) or (None,)
    keywords = {} if names == NULL else named(args + count, <tuple>names)
    kernel._launch_checked(everything[0], everything[1:], keywords)


cdef bytes LAUNCH_DOC
cdef PyMethodDef LAUNCH = PyMethodDef(b"launch", <void*>launch, METH_FASTCALL | METH_KEYWORDS, NULL)
