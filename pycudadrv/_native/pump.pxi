# A copy of ordinary memory through a ring of pinned blocks, as its caller drives it.
#
# Each block's worth of the array passes two stages: on the way up the host's threads and then the
# link, and on the way down the reverse. Only the caller speaks to the driver.

cdef enum:
    SLICE_MILLISECONDS = 50  # Between slices, Python can notice Ctrl-C.
    FOLLOW_MILLISECONDS = 5  # A longer wait for the default stream is left to Python.

cdef struct Link:
    Call4 copy
    Call2 record
    Call1 query, synchronize
    Word device, stream
    Word events[MOST_BLOCKS]
    bint upward
    int status  # The first failure.


cdef int send(Link* link, size_t offset, Word pinned, size_t size) noexcept nogil:
    if link.upward:
        return link.copy(link.device + offset, pinned, size, link.stream)
    return link.copy(pinned, link.device + offset, size, link.stream)


@cython.cdivision(True)
cdef void begin_stage(Job* job, Link* link, size_t step, bint on_link) noexcept nogil:
    cdef size_t block = step % job.block_count, offset = step * job.block_bytes
    cdef size_t size = min(job.block_bytes, job.size - offset)
    if not on_link:
        post(job, block, size)
    elif not link.status:
        link.status = (
            send(link, offset, <Word>job.blocks[block], size)
            or link.record(link.events[block], link.stream))


@cython.cdivision(True)
cdef bint has_passed(Job* job, Link* link, size_t step, bint on_link) noexcept nogil:
    cdef size_t block = step % job.block_count
    if not on_link:
        return shared_load(&job.unfinished[block].n) == 0
    # While the host is the slower side, asking the driver would only take time from copying.
    cdef size_t waiting_bytes = backlog(&job.pieces) * job.piece_bytes
    if link.status or 2 * waiting_bytes > job.block_count * job.block_bytes:
        return False
    cdef int status = link.query(link.events[block])
    if status != NOT_READY:
        link.status = status
    return status == 0


@cython.cdivision(True)
cdef size_t pump_slice(Job* job, Link* link) noexcept nogil:
    """Copy for a while, close the job, and return the bytes done. The blocks are then idle."""
    cdef size_t steps = (job.size + job.block_bytes - 1) // job.block_bytes, size = job.size
    cdef size_t begun = 0, halfway = 0, ended = 0, before, block_bytes = job.block_bytes
    cdef double start = now(), busy_at = start
    cdef bint upward = job.upward
    cdef Cached cached
    cached.oldest = cached.end = 0
    wake_workers(job)
    while ended < steps and not link.status and not shared_load(&crew.exiting.n):
        before = begun + halfway + ended
        if begun < steps and begun - ended < job.block_count:
            if job.host and not upward:
                post_pages(job, begun * block_bytes)
            begin_stage(job, link, begun, not upward)
            begun += 1
            if busy_at - start > SLICE_MILLISECONDS * 1e-3:
                steps = begun
        if halfway < begun and has_passed(job, link, halfway, not upward):
            begin_stage(job, link, halfway, upward)
            halfway += 1
        if ended < halfway and has_passed(job, link, ended, upward):
            ended += 1
        if backlog(&job.pieces) > 0 and not shared_load(&crew.awake.n):
            wake_workers(job)
        if begun + halfway + ended > before or copy_piece(job, &cached) or evict_piece(&cached):
            busy_at = now()
        else:
            idle(busy_at)
    if ended < steps:
        link.synchronize(link.stream)
    close_job(job, &cached)
    return min(ended * block_bytes, size)
