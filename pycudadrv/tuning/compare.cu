// `make images` turns this into compare.ptx, so that a wheel's users can tune without a compiler.

enum Kind { BYTES, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

__device__ inline double number(const void* data, Kind kind, long long at) {
    float value;
    switch (kind) {
    case BYTES:
        return ((const unsigned char*)data)[at];
    case FLOAT16:
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(((const unsigned short*)data)[at]));
        return value;
    case BFLOAT16:
        return __uint_as_float((unsigned)((const unsigned short*)data)[at] << 16);
    case FLOAT32:
        return ((const float*)data)[at];
    default:
        return ((const double*)data)[at];
    }
}

// Lowers `first` to the first number that is not close to the wanted one. A complex has 2 `parts`.
extern "C" __global__ void compare(const void* found, const void* wanted, long long count, Kind kind,
                                   int parts, double rtol, double atol, unsigned long long* first) {
    long long step = (long long)gridDim.x * blockDim.x;
#pragma unroll 1
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
        double distance = 0, size = 0;
        bool same = true, found_nan = false, wanted_nan = false;
#pragma unroll 1
        for (int part = 0; part < parts; ++part) {
            double a = number(found, kind, i * parts + part), b = number(wanted, kind, i * parts + part);
            same &= a == b, found_nan |= a != a, wanted_nan |= b != b;
            distance = part ? hypot(distance, a - b) : fabs(a - b);
            size = part ? hypot(size, b) : fabs(b);
        }
        // In this order of terms, nothing finite is close to an infinity.
        if (!(same || (found_nan && wanted_nan) || distance - rtol * size <= atol)) {
            atomicMin(first, (unsigned long long)i);
            return;
        }
    }
}

// SplitMix64's finaliser: each bit of the input reaches each bit of the result.
__device__ inline unsigned long long mixed(unsigned long long value, long long position) {
    value += 0x9e3779b97f4a7c15ull * (position + 1);
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ull;
    value = (value ^ value >> 27) * 0x94d049bb133111ebull;
    return value ^ value >> 31;
}

// Adds a hash of `count` bytes to `sums[at]`. Only bytes with the same alignment hash alike.
extern "C" __global__ void checksum(const unsigned char* data, long long count, unsigned long long* sums, int at) {
    long long first = (long long)blockIdx.x * blockDim.x + threadIdx.x, step = (long long)gridDim.x * blockDim.x;
    long long head = min(-(long long)data & 7, count), words = (count - head) / 8;
    unsigned long long sum = 0;
    for (long long i = first; i < words; i += step) sum += mixed(((const unsigned long long*)(data + head))[i], i);
    if (first < count - 8 * words) sum += mixed(data[first < head ? first : first + 8 * words], words + first);
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(sums + at, sum);
}
