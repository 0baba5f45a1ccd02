/* The floor: cuLaunchKernel in a C loop, with the arguments packed ahead. */
#include <cuda.h>
#include <time.h>

double batch(CUfunction function, CUstream stream, void** arguments, int count) {
    struct timespec start, end;
    int failed = 0;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < count; i++)
        failed |= cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, arguments, 0);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return failed ? -1 : (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) * 1e-9;
}
