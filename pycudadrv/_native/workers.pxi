# Threads that help a caller to copy between an ordinary array and a ring of pinned blocks.
#
# They only move bytes. They call neither Python nor the driver, so they need no GIL, context or
# capture mode. Nor does a copy need them: its caller takes pieces too, so it finishes even if
# they wake late or could not be started.

cdef extern from *:
    """
    #include <pthread.h>
    #include <sched.h>
    #include <semaphore.h>
    #include <signal.h>
    #include <stdint.h>
    #include <string.h>

    #define shared_load(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
    #define shared_store(at, value) __atomic_store_n(at, value, __ATOMIC_SEQ_CST)
    #define shared_add(at, amount) __atomic_fetch_add(at, amount, __ATOMIC_SEQ_CST)
    #define shared_swap(at, old, value) __sync_bool_compare_and_swap(at, old, value)

    /* Takes the page fault that a write would, and changes nothing. */
    static void touch(volatile char* at) {
        volatile char nothing = 0;
        __atomic_fetch_or(at, nothing, __ATOMIC_RELAXED);
    }

    /* Alone in its cache line, so that writing it does not slow the readers of others. */
    typedef struct { int64_t n; } __attribute__((aligned(64))) Counter;

    #ifdef __x86_64__
    #include <emmintrin.h>
    #define relax_core _mm_pause

    /* These stores go straight to memory. That saves reading the target first, and leaves it in
       no core's cache. memcpy uses them only for sizes far above a piece's. */
    static void copy_past_cache(char* to, const char* from, size_t size) {
        size_t done = -(uintptr_t)to % 64;
        if (done > size) done = size;
        memcpy(to, from, done);
        for (; done + 64 <= size; done += 64)
            for (int i = 0; i < 4; i++)
                _mm_stream_si128((__m128i*)(to + done) + i,
                                 _mm_loadu_si128((const __m128i*)(from + done) + i));
        _mm_sfence();
        memcpy(to + done, from + done, size - done);
    }

    /* CLDEMOTE, in bytes for old assemblers. It is a hint: it never faults, whatever the address,
       and a processor that lacks it does nothing. */
    static void leave_core_cache(const char* start, size_t size) {
        for (size_t at = 0; at < size; at += 64)
            __asm__ volatile(".byte 0x0f, 0x1c, 0x07" : : "D"(start + at));
    }
    #else
    #define relax_core() __asm__ volatile("" : : : "memory")
    #define copy_past_cache memcpy
    #define leave_core_cache(start, size) ((void)0)
    #endif

    static void* run_worker(void* serve) {
        /* Such a thread takes no core from another as it wakes, least of all from its caller. */
        struct sched_param priority = {0};
        pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
        pthread_setname_np(pthread_self(), "pycudadrv-copy");
        ((void (*)(void))serve)();
        return NULL;
    }

    /* Signals such as Ctrl-C's are left to Python's threads, whose system calls they must end. */
    static int start_worker(pthread_t* thread, void (*serve)(void)) {
        sigset_t blocked, before;
        sigfillset(&blocked);
        sigdelset(&blocked, SIGSEGV);
        sigdelset(&blocked, SIGBUS);
        pthread_sigmask(SIG_SETMASK, &blocked, &before);
        int error = pthread_create(thread, NULL, run_worker, (void*)serve);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        return error;
    }
    """
    ctypedef struct Counter:
        int64_t n
    ctypedef struct sem_t:
        pass
    ctypedef struct cpu_set_t:
        pass
    ctypedef unsigned long pthread_t

    int64_t shared_load(int64_t* at) nogil
    void shared_store(int64_t* at, int64_t value) nogil
    void shared_add(int64_t* at, int64_t amount) nogil
    bint shared_swap(int64_t* at, int64_t old, int64_t value) nogil
    void touch(char* at) nogil
    void relax_core() nogil
    void copy_past_cache(char* target, const char* source, size_t size) nogil
    void leave_core_cache(const char* start, size_t size) nogil
    int start_worker(pthread_t* thread, void (*serve)() noexcept nogil)
    int sem_init(sem_t* semaphore, int between_processes, unsigned value)
    int sem_post(sem_t* semaphore) nogil
    int sem_wait(sem_t* semaphore) nogil
    int sched_yield() nogil
    int sched_getaffinity(int thread, size_t size, cpu_set_t* cores)
    int pthread_setaffinity_np(pthread_t thread, size_t size, cpu_set_t* cores)
    bint CPU_EQUAL(cpu_set_t* first, cpu_set_t* second)

cdef enum:
    MOST_WORKERS = 31
    MOST_JOBS = 16
    MOST_BLOCKS = 16
    PIECE_BYTES = 128 << 10  # Small, so that all threads finish a block at about the same time.
    CACHED_PIECES = 16  # About what a core's own cache holds.
    # Up to here the link reads each block as soon as it is full, so the bytes go past the caches.
    # Beyond, the memory's bandwidth is the limit, and the ring is better off in the shared cache.
    SHORT_UPLOAD_BYTES = 32 << 20
    HUGE_PAGE_BYTES = 2 << 20
    PAGES_AHEAD = 16
    WAKES_EACH = 3  # A wake is a system call, so those who are woken wake the rest.
    WORKER_SPIN_MICROSECONDS = 200  # Several blocks' time on the link.
    CALLER_SPIN_MICROSECONDS = 1000

# Numbered tasks. The numbers go on from copy to copy, so a late thread cannot take one twice.
cdef struct Tasks:
    Counter posted, taken
    int64_t first  # Of this copy.

# One copy. A worker reads the plain fields only while it has one of the tasks.
cdef struct Job:
    Tasks pieces, pages
    Counter threads  # How many should work on it, with its caller. 0 if the record is free.
    Counter unfinished[MOST_BLOCKS]  # The pieces of each block.
    Counter touched  # Counted as `pages` is.
    bint upward
    Layout* layout
    char* host  # Where the copy starts, if the array is packed. Otherwise NULL.
    size_t first, size, piece_bytes, block_bytes, block_count
    char* blocks[MOST_BLOCKS]

# The pieces of pinned memory that a thread has used last.
cdef struct Cached:
    char* pieces[CACHED_PIECES]
    size_t oldest, end

cdef struct Crew:
    Job jobs[MOST_JOBS]
    Counter awake  # With those who have been called, and are yet to wake.
    Counter started, exiting
    sem_t calls
    pthread_t threads[MOST_WORKERS]
    cpu_set_t cores
    int process

cdef Crew crew


cdef double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


cdef void nap() noexcept nogil:
    cdef timespec time = timespec(0, 50_000)
    nanosleep(&time, NULL)


cdef bint has_spun(double since, int microseconds) noexcept nogil:
    cdef int turn
    for turn in range(16):
        relax_core()
    return now() - since > microseconds * 1e-6


# What any thread does.

cdef inline int64_t backlog(Tasks* tasks) noexcept nogil:
    return shared_load(&tasks.posted.n) - shared_load(&tasks.taken.n)


cdef int64_t take(Tasks* tasks) noexcept nogil:
    """Return a task's number within its copy, or -1."""
    cdef int64_t number
    while True:
        number = shared_load(&tasks.taken.n)
        if number >= shared_load(&tasks.posted.n):
            return -1
        if shared_swap(&tasks.taken.n, number, number + 1):
            return number - tasks.first


cdef bint touch_page(Job* job) noexcept nogil:
    """Have the system supply a huge page of a new array, ahead of the pieces that fill it.

    Clearing one takes longer than filling it, and all threads would wait for the same one.
    """
    cdef int64_t page = take(&job.pages)
    if page >= 0:
        touch(job.host + page * HUGE_PAGE_BYTES)
        shared_add(&job.touched.n, 1)
    return page >= 0


cdef void remember(Cached* cached, char* piece, size_t most) noexcept nogil:
    cached.pieces[cached.end % CACHED_PIECES] = piece
    cached.end += 1
    if cached.end - cached.oldest > most:
        cached.oldest = cached.end - most


@cython.cdivision(True)
cdef bint copy_piece(Job* job, Cached* cached) noexcept nogil:
    """Copy a piece, and return False if none was to be had."""
    cdef int64_t piece = take(&job.pieces)
    if piece < 0:
        return False
    cdef size_t offset = piece * job.piece_bytes
    cdef size_t size = min(job.piece_bytes, job.size - offset)
    cdef size_t block = offset // job.block_bytes % job.block_count
    cdef char* pinned = job.blocks[block] + offset % job.block_bytes
    if not job.host:
        exchange(job.layout, job.first + offset, pinned, size, job.upward)
        remember(cached, pinned, CACHED_PIECES // 2)
    elif not job.upward:
        copy_past_cache(job.host + offset, pinned, size)
        remember(cached, pinned, CACHED_PIECES)
    elif job.size <= SHORT_UPLOAD_BYTES:
        copy_past_cache(pinned, job.host + offset, size)
    else:
        memcpy(pinned, job.host + offset, size)
        remember(cached, pinned, CACHED_PIECES // 2)  # The source has the other half.
    shared_add(&job.unfinished[block].n, -1)
    return True


cdef bint evict_piece(Cached* cached) noexcept nogil:
    """Move a piece to the shared cache: a GPU is several times slower on a core's own.

    Evicting takes as long as copying did, so it is for a thread that would wait for the GPU.
    """
    if cached.oldest == cached.end:
        return False
    leave_core_cache(cached.pieces[cached.oldest % CACHED_PIECES], PIECE_BYTES)
    cached.oldest += 1
    return True


cdef void wake_workers(Job* job) noexcept nogil:
    cdef int64_t wanted = min(shared_load(&job.threads.n) - 1, shared_load(&crew.started.n))
    cdef int64_t awake, turn
    for turn in range(WAKES_EACH):
        awake = shared_load(&crew.awake.n)
        if awake >= wanted:
            break
        if shared_swap(&crew.awake.n, awake, awake + 1):
            sem_post(&crew.calls)


# What a worker does.

cdef void serve() noexcept nogil:
    cdef Cached cached
    cdef double busy_at
    cdef bint worked
    cdef Job* job
    cdef int index
    cached.oldest = cached.end = 0
    while True:
        while sem_wait(&crew.calls):
            pass
        for index in range(MOST_JOBS):
            wake_workers(&crew.jobs[index])
        busy_at = now()
        while True:
            worked = False
            for index in range(MOST_JOBS):
                job = &crew.jobs[index]
                if backlog(&job.pages) > 0 or backlog(&job.pieces) > 0:
                    wake_workers(job)
                    worked |= touch_page(job) or copy_piece(job, &cached)
            if worked or evict_piece(&cached):
                busy_at = now()
            elif has_spun(busy_at, WORKER_SPIN_MICROSECONDS):
                break
            else:
                sched_yield()  # The caller may be waiting for this very core.
        shared_add(&crew.awake.n, -1)


# What a caller does.

cdef void idle(double since) noexcept nogil:
    if has_spun(since, CALLER_SPIN_MICROSECONDS):
        nap()  # A worker that has a task may be waiting for this very core.


cdef void hire(int count) noexcept:
    """Have `count` workers if the system allows, on the cores that this thread may use."""
    cdef cpu_set_t cores
    cdef int index
    if not crew.process:
        crew.process = getpid()
        sem_init(&crew.calls, 0, 0)
        atexit(end_jobs)
    if sched_getaffinity(0, sizeof(cores), &cores) == 0 and not CPU_EQUAL(&cores, &crew.cores):
        crew.cores = cores
        for index in range(crew.started.n):
            pthread_setaffinity_np(crew.threads[index], sizeof(cores), &cores)
    for index in range(crew.started.n, min(count, <int>MOST_WORKERS)):
        if start_worker(&crew.threads[index], serve):
            break
        shared_add(&crew.started.n, 1)


cdef void end_jobs() noexcept nogil:
    """Stop daemon threads' copies at exit, before the driver's own handler takes their blocks."""
    cdef double end = now() + 1
    cdef int index
    shared_store(&crew.exiting.n, 1)
    if getpid() == crew.process:  # A forked child has the records, and none of the threads.
        for index in range(MOST_JOBS):
            while shared_load(&crew.jobs[index].threads.n) and now() < end:
                nap()


cdef Job* open_job(int threads) noexcept nogil:
    """Return a free record, or NULL."""
    cdef Job* job
    cdef int index
    for index in range(MOST_JOBS):
        job = &crew.jobs[index]
        if shared_swap(&job.threads.n, 0, threads):
            job.pieces.first, job.pages.first = job.pieces.posted.n, job.pages.posted.n
            return job
    return NULL


@cython.cdivision(True)
cdef void post(Job* job, size_t block, size_t size) noexcept nogil:
    """Offer the next `size` bytes, which belong in or come from `block`."""
    cdef int64_t pieces = (size + job.piece_bytes - 1) // job.piece_bytes
    shared_store(&job.unfinished[block].n, pieces)
    shared_add(&job.pieces.posted.n, pieces)


@cython.cdivision(True)
cdef void post_pages(Job* job, size_t offset) noexcept nogil:
    """Offer the array's pages up to some way past `offset`."""
    cdef size_t end = min(job.size, offset + PAGES_AHEAD * HUGE_PAGE_BYTES)
    cdef int64_t pages = (end + HUGE_PAGE_BYTES - 1) // HUGE_PAGE_BYTES
    shared_store(&job.pages.posted.n, job.pages.first + pages)


cdef void close_job(Job* job, Cached* cached) noexcept nogil:
    """Return once no worker can touch the array, even if the copy has failed."""
    cdef double start = now()
    cdef size_t block
    for block in range(job.block_count):
        while shared_load(&job.unfinished[block].n):
            if not copy_piece(job, cached):
                idle(start)
    while take(&job.pages) >= 0:
        shared_add(&job.touched.n, 1)
    while shared_load(&job.touched.n) < job.pages.posted.n:
        idle(start)
    shared_store(&job.threads.n, 0)
