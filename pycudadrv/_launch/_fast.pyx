# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""The compiled twins of `records.py`, and the launch path for common arguments.

Nothing here words an error. Whatever is unusual, wrong, or refused by the driver is handed to
`_launch_checked` untouched, and `pack.py` must produce the same bytes for what is not.
"""

cimport cython
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.math cimport isinf, isnan
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

import numpy

from . import records

cdef extern from "Python.h":
    ctypedef struct PyMethodDef:
        const char* ml_name
        void* ml_meth
        int ml_flags
        const char* ml_doc

    enum: METH_FASTCALL
    Py_ssize_t Py_REFCNT(PyObject*)
    object PyDescr_NewMethod(PyTypeObject*, PyMethodDef*)
    PyObject** PySequence_Fast_ITEMS(object)

cdef struct LaunchAttribute:  # CUlaunchAttribute
    int id, padding
    unsigned value[16]

cdef struct LaunchConfig:  # CUlaunchConfig
    unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared
    void* stream
    LaunchAttribute* attributes
    unsigned attribute_count

# cuLaunchKernelEx with one packed block is the quickest of the driver's ways to launch.
ctypedef int (*LaunchKernel)(LaunchConfig*, void*, void**, void**) noexcept nogil
ctypedef int (*GetContext)(void**) noexcept nogil
ctypedef int (*PushContext)(void*) noexcept nogil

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


cdef class Pinnable:
    cdef public uint64_t handle
    cdef public bint closed
    cdef public Py_ssize_t users
    cdef public uint64_t queued
    cdef public tuple queues
    cdef public object context, shelf
    cdef uint64_t length  # Of the memory that `take_pooled` gave.
    cdef public list _free


cdef class Caution:
    cdef public Py_ssize_t count


cdef class Span:
    cdef public uint64_t _address, _length
    cdef public Pinnable _resource
    cdef public object _context
    cdef public bint _closed
    cdef public object _device, _owner, _dtype, _shape
    cdef public uint64_t _element

    def __dealloc__(self):
        if self._resource is not None and Py_REFCNT(<PyObject*>self._resource) == 1:
            shelve_dropped(self._resource)


cdef class Geometry:
    cdef public unsigned _grid_x, _grid_y, _grid_z, _block_x, _block_y, _block_z, _shared
    cdef public unsigned _cluster_x, _cluster_y, _cluster_z
    cdef public bint _cooperative
    cdef public Pinnable _queue
    cdef public object _context


cdef class Slots:
    cdef public list _values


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


cdef inline bint is_ordered(Pinnable memory, Pinnable queue) except -1:
    return memory.queues is None or queue in memory.queues


cdef class Launcher:
    cdef public unsigned _least_shared, _most_shared
    cdef bint armed
    cdef Rule* rules
    cdef Py_ssize_t count
    cdef size_t block_size
    cdef void* function
    cdef void* cu_context
    cdef LaunchKernel launch_kernel
    cdef GetContext get_current, pop_current
    cdef PushContext push_current
    cdef Pinnable module, default_queue
    cdef Caution caution
    cdef object context, remember, name

    def __dealloc__(self):
        PyMem_Free(self.rules)

    def _arm(self, entry_points, uint64_t function, rules, Pinnable module, context, name):
        if self.rules != NULL:  # __init__ ran twice; the Python path follows the second kernel.
            self.armed = False
            return
        self.block_size = rules[len(rules) - 1].offset + rules[len(rules) - 1].size if rules else 0
        if len(rules) > MAX_ARGUMENTS or self.block_size > MAX_BYTES:
            return
        self.cu_context = <void*><uint64_t>entry_points.context
        self.launch_kernel = <LaunchKernel><uint64_t>entry_points.launch_kernel
        self.get_current = <GetContext><uint64_t>entry_points.get_current
        self.push_current = <PushContext><uint64_t>entry_points.push_current
        self.pop_current = <GetContext><uint64_t>entry_points.pop_current
        self.function, self.module, self.context, self.name = <void*>function, module, context, name
        self.default_queue, self.caution = context.default_queue, context.caution
        self.remember = context.backend.recent_launches.append
        cdef Rule* table = <Rule*>PyMem_Calloc(len(rules) + 1, sizeof(Rule))
        if table == NULL:
            raise MemoryError()
        for index, rule in enumerate(rules):
            table[index] = Rule(
                rule.offset, rule.size, rule.integer, rule.low, rule.high, rule.real, rule.pointer,
                rule.elements, rule.misalignment, rule.raw)
        self.count, self.rules, self.armed = len(rules), table, True

    @classmethod
    def _finish_class(cls):
        # CPython calls a C method directly only if it belongs to the instance's exact class.
        cls.launch = PyDescr_NewMethod(<PyTypeObject*>cls, &LAUNCH)

    @cython.final
    cdef bint attempt(self, Geometry grid, PyObject** given) except -1:
        """Launch and return True, or return False with nothing queued."""
        cdef char[MAX_BYTES + 8] block
        cdef Value value = Value(integer=0)
        cdef (PyObject*)[MAX_ARGUMENTS + 2] pins
        cdef Py_ssize_t index, pinned = 2
        cdef int overflow, status
        cdef int64_t number
        cdef Rule* rule
        cdef PyObject* argument
        cdef PyObject* resource
        cdef Pinnable queue = grid._queue

        if queue is None:
            queue = self.default_queue
        elif grid._context is not self.context:
            return False
        if queue.closed or self.module.closed or self.caution.count:
            return False
        if not self._least_shared <= grid._shared <= self._most_shared:
            return False
        pins[0], pins[1] = <PyObject*>queue, <PyObject*>self.module

        # No Python code runs from here until the pins are in place, so nothing can close.
        for index in range(self.count):
            rule, argument = self.rules + index, given[index]
            if type(<object>argument) is int or type(<object>argument) is bool:
                number = PyLong_AsLongLongAndOverflow(<object>argument, &overflow)
                if overflow or not put_integer(rule, number, &value):
                    return False
            elif type(<object>argument) is float:
                if not put_real(rule, PyFloat_AS_DOUBLE(<object>argument), &value):
                    return False
            elif isinstance(<object>argument, Span):
                resource = <PyObject*>(<Span>argument)._resource
                if (
                    not rule.pointer
                    or (<Span>argument)._context is not self.context
                    or (<Span>argument)._closed
                    or (<Pinnable>resource).closed
                    or not (<Span>argument)._element & rule.elements
                    or (<Span>argument)._address & rule.misalignment
                    or not is_ordered(<Pinnable>resource, queue)
                ):
                    return False
                value.integer = <int64_t>(<Span>argument)._address
                pins[pinned] = resource
                pinned += 1
            elif <object>argument is None and rule.pointer:
                value.integer = 0
            elif not put_box(rule, argument, &value):
                return False
            # Offsets ascend, so the excess lands in padding or is overwritten by the next.
            memcpy(block + rule.offset, &value, 8)

        for index in range(pinned):
            Py_INCREF(<object>pins[index])
            (<Pinnable>pins[index]).users += 1
        with nogil:  # The driver blocks when its queue is full.
            status = self.submit(grid, <void*>queue.handle, block)
        if status == 0:
            queue.queued += 1
        unpin(pins, pinned)
        if status == 0:
            self.remember(self.name)
        return status == 0

    @cython.final
    cdef inline int submit(self, Geometry grid, void* stream, char* block) noexcept nogil:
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
        cdef void* current = NULL
        cdef int status = self.get_current(&current)
        if status == 0 and current != self.cu_context:
            status = self.push_current(self.cu_context)
        if status != 0:
            return status
        status = self.launch_kernel(&config, self.function, NULL, &extra[0] if size else NULL)
        if current != self.cu_context:
            self.pop_current(&current)
        return status


# Written against the C API, because `def launch(self, grid, *args)` would build a tuple.
cdef object launch(Launcher self, PyObject** args, Py_ssize_t count):
    cdef PyObject** given = args + 1
    cdef Py_ssize_t index, given_count = count - 1
    if count == 2 and isinstance(<object>args[1], Slots):
        given_count = len((<Slots>args[1])._values)
        given = PySequence_Fast_ITEMS((<Slots>args[1])._values)
    if not (
        self.armed
        and given_count == self.count
        and isinstance(<object>args[0], Geometry)
        and self.attempt(<Geometry>args[0], given)
    ):
        everything = [<object>args[index] for index in range(count)] or [None]
        self._launch_checked(everything[0], tuple(everything[1:]))


DOC = f"launch($self, grid, /, *args)\n--\n\n{records.Launcher.launch.__doc__}".encode()
cdef PyMethodDef LAUNCH = PyMethodDef(b"launch", <void*>launch, METH_FASTCALL, DOC)


cdef inline int unpin(PyObject** pins, Py_ssize_t count) except -1:
    cdef Py_ssize_t index
    cdef list orphans = None
    for index in range(count):
        (<Pinnable>pins[index]).users -= 1
        if (<Pinnable>pins[index]).closed and not (<Pinnable>pins[index]).users:
            orphans = (orphans or []) + [<object>pins[index]]
        Py_DECREF(<object>pins[index])
    if orphans is not None:
        for orphan in orphans:
            orphan.release_later()
    return 0


include "_pool.pxi"
