// What C++ asks of a machine: pointers, aggregates, calls and irregular control flow.
#define KERNEL extern "C" __global__ void
#define GLOBAL_ID (blockIdx.x * blockDim.x + threadIdx.x)
#define CALLED __device__ __noinline__

KERNEL local_insertion_sort(const unsigned* in, unsigned* out) {
    unsigned short keys[8];
    for (int n = 0; n < 8; n++) {
        unsigned short key = in[GLOBAL_ID * 8 + n];
        int i = n;
        for (; i > 0 && keys[i - 1] > key; i--) keys[i] = keys[i - 1];
        keys[i] = key;
    }
    out[GLOBAL_ID] = keys[GLOBAL_ID % 8] * 65536u + keys[3];
}

__constant__ float weights[5] = {0.0625f, -0.25f, 0.375f, 1e-3f};
__constant__ signed char steps[2][3] = {{-1, 2, -128}, {127, -5, 0}};
__constant__ double offsets[2] = {-0.1, 1e10};

KERNEL constant_tables(const unsigned* in, double* out) {
    unsigned x = in[GLOBAL_ID];
    out[GLOBAL_ID] = weights[x % 5] * steps[x >> 8 & 1][x % 3] + offsets[x >> 31];
}

struct Node { char tag; short weight; const Node* next; const char* name; double scale; };
__device__ Node tail = {'t', -300, nullptr, "the tail", 0.5};
__device__ Node nodes[2] = {{'a', 7, &tail, "first", -2}, {'b', 9, nullptr, "", 3}};
__device__ int primes[6] = {2, 3, 5, 7, 11};
__device__ int* middle = primes + 2;

KERNEL initialised_variables(const unsigned* in, unsigned* out) {
    unsigned sum = middle[(int)(in[GLOBAL_ID] % 6) - 2];
    for (const Node* n = &nodes[GLOBAL_ID % 2]; n; n = n->next) {
        sum = sum * 31 + n->tag + (int)(n->weight * n->scale);
        for (const char* c = n->name; *c; c++) sum = sum * 7 + *c;
    }
    out[GLOBAL_ID] = sum;
}

CALLED unsigned plus(unsigned a, unsigned b) { return a + b; }
CALLED unsigned times(unsigned a, unsigned b) { return a * b; }
CALLED unsigned rest(unsigned a, unsigned b) { return a % (b >> 20 | 1); }
__device__ unsigned (*operators[3])(unsigned, unsigned) = {plus, times, rest};

KERNEL function_pointers(const unsigned* in, unsigned* out) {
    unsigned x = in[GLOBAL_ID];
    for (int i = 0; i < 3; i++) x = operators[x % 3](x, in[GLOBAL_ID + i + 1]);
    out[GLOBAL_ID] = x;
}

CALLED void accumulate(unsigned* target, const unsigned* source) { *target += *source * 3; }

KERNEL generic_pointers(const unsigned* in, unsigned* out) {
    __shared__ unsigned common[64];
    unsigned t = threadIdx.x, own[2] = {t, ~t};
    common[t] = t * t;
    unsigned* places[3] = {common + t, own + (t & 1), out + t};
    unsigned* place = places[in[t] % 3];
    accumulate(place, in + t);
    accumulate(places[in[t + 1] % 3], place);
    out[64 + t] = common[t] + 5 * own[0] + 7 * own[1];
    out[128 + t] = !!__isShared(place) + 2 * !!__isLocal(place) + 4 * !!__isGlobal(place);
}

KERNEL vector_loads(const float4* __restrict__ in, float4* out) {
    int i = GLOBAL_ID;
    float4 a = in[i];
    float2 b = __ldg(reinterpret_cast<const float2*>(in) + i + 1);
    short4 c = reinterpret_cast<const short4*>(in)[i];
    char2 d = reinterpret_cast<const char2*>(in)[i];
    out[i] = make_float4(a.w + b.x, a.z * b.y, a.y + (c.y - c.z), a.x * (d.x + d.y));
}

struct Mixed { signed char small; double real; short pair[3]; float weight; };

CALLED Mixed blend(Mixed a, signed char bias, Mixed b, bool flip) {
    for (int i = 0; i < 3; i++) a.pair[i] = a.pair[i] / 2 + b.pair[flip ? 2 - i : i] / 2;
    return {(signed char)(a.small ^ bias), a.real * b.weight, {a.pair[2], a.pair[0], a.pair[1]},
            a.weight + b.small};
}

KERNEL structs_through_calls(const int* in, double* out) {
    int x = in[GLOBAL_ID];
    Mixed m = {(signed char)x, x / 7.0, {(short)x, (short)(x >> 9), -5}, (float)(x % 100)};
    Mixed r = blend(blend(m, -3, m, x & 1), x >> 24, m, x & 2);
    out[GLOBAL_ID] = r.small + r.real + r.pair[GLOBAL_ID % 3] + r.weight;
}

struct Settings { int shift; double scale; short table[4]; };

KERNEL struct_parameter(const int* in, double* out, Settings s, signed char bias, float gain) {
    s.table[GLOBAL_ID % 3] += bias;
    out[GLOBAL_ID] = (in[GLOBAL_ID] >> s.shift) * s.scale + s.table[GLOBAL_ID % 4] * gain;
}

// Recursion stays shallow, because a debug build must fit the default stack of 1 KiB.
CALLED unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL direct_recursion(const unsigned* in, unsigned* out) {
    out[GLOBAL_ID] = fibonacci(in[GLOBAL_ID] % 8);
}

CALLED unsigned pong(unsigned n, unsigned x);
CALLED unsigned ping(unsigned n, unsigned x) { return n ? pong(n - 1, x * 3) ^ x : x; }
CALLED unsigned pong(unsigned n, unsigned x) { return n ? ping(n - 1, x + 5) * 7 + n : ~x; }

KERNEL mutual_recursion(const unsigned* in, unsigned* out) {
    unsigned x = in[GLOBAL_ID];
    out[GLOBAL_ID] = (x & 8 ? ping : pong)(x % 7, x);
}

CALLED unsigned descend(const unsigned* parent, unsigned depth) {
    unsigned own[4];
    for (int i = 0; i < 4; i++) own[i] = parent[(i + depth) % 4] * 5 + i;
    unsigned below = depth ? descend(own, depth - 1) : 1;
    return below * 9 + own[below % 4];
}

KERNEL recursion_with_arrays(const unsigned* in, unsigned* out) {
    out[GLOBAL_ID] = descend(in + GLOBAL_ID, in[GLOBAL_ID] % 5);
}

struct Shape {
    float size;
    __device__ Shape(float size) : size(size) {}
    __device__ virtual float area() const { return size * size; }
};
struct Disc : Shape {
    using Shape::Shape;
    __device__ float area() const override { return 3.14159f * Shape::area(); }
};
struct Strip : Shape {
    float width;
    __device__ Strip(float size, float width) : Shape(size), width(width) {}
    __device__ float area() const override { return size * width; }
};
CALLED float measure(const Shape& shape) { return shape.area(); }

KERNEL virtual_calls(const float* in, float* out) {
    int i = GLOBAL_ID;
    Shape square(in[i]);
    Disc disc(in[i]);
    Strip strip(in[i], in[i + 1]);
    const Shape* shapes[3] = {&square, &disc, &strip};
    out[i] = measure(*shapes[i % 3]);
}

KERNEL bytecode_switch(const unsigned* in, unsigned* out) {
    unsigned code = in[GLOBAL_ID], x = in[GLOBAL_ID + 64], y = 1;
    for (int step = 0; step < 6; step++, code >>= 5) switch (code & 31) {
        case 0: x += y; break;
        case 1: x -= 77; break;
        case 2: x *= 9;  // Falls through.
        case 3: y ^= x; break;
        case 4: x = __brev(x); break;
        case 5: y += __popc(x); break;
        case 6: x = __byte_perm(x, y, 0x5140); break;
        case 7: x = __funnelshift_l(x, y, 11); break;
        case 8: y = __umulhi(x, 0xdeadbeef); break;
        case 9: x /= y | 1; break;
        case 10: y = __clz(x); continue;
        case 11: x = ~x; break;
        case 12: x = (int)x >> 5; break;
        case 13: y = min(x, y) + 3; break;
        case 14: x = __usad(x, y, 5); break;
        case 15: y = __vadd4(x, y); break;
        case 16: x = __vmaxs2(x, y); break;
        case 17: x = __vabsdiffu4(x, y); break;
        case 19: out[GLOBAL_ID] = y; return;
        default: x = x * 5 + 1;
    }
    out[GLOBAL_ID] = x + y;
}

KERNEL mandelbrot(const float* in, unsigned* out) {
    float cx = threadIdx.x / 6.0f - 2, cy = threadIdx.y / 7.0f + in[0] / 1024, x = 0, y = 0;
    unsigned n = 0;
    for (; n < 24 && fmaf(x, x, y * y) < 4; n++) {
        float next = x * x - y * y + cx;
        y = fmaf(2 * x, y, cy);
        x = next;
    }
    out[threadIdx.y * 16 + threadIdx.x] = n;
}

KERNEL irreducible_loop(const unsigned* in, unsigned* out) {
    unsigned x = in[GLOBAL_ID], fuel = x % 9;
    if (x & 16) goto second;
first:
    x = x * 3 + 1;
    if (x % 5 == 0) goto done;
second:
    x ^= x >> 7;
    if (fuel--) {
        if (x & 2) goto first;
        goto second;
    }
done:
    out[GLOBAL_ID] = x;
}

KERNEL euclid_64(const unsigned long long* in, long long* out) {
    unsigned long long a = in[GLOBAL_ID], b = in[GLOBAL_ID + 64] >> 44;
    long long quotients = (long long)a / -1000003 + __mul64hi(a, -12345) % 1000;
    while (b) {
        unsigned long long r = a % b;
        a = b;
        b = r;
    }
    out[GLOBAL_ID] = quotients + a;
}

KERNEL arithmetic_128(const unsigned long long* in, unsigned long long* out) {
    using Wide = unsigned __int128;
    int i = GLOBAL_ID;
    Wide product = (Wide)in[i] * in[i + 64], sum = product * 0x1234567 - (product >> i % 100);
    __int128 negative = -(__int128)(sum >> 1) >> i % 70;
    out[3 * i] = sum >> 64;
    out[3 * i + 1] = negative + (sum < product);
    out[3 * i + 2] = (product >> 50) % (in[i + 1] | 1ull << 63);
}

KERNEL hashes(const unsigned char* in, unsigned long long* out) {
    unsigned long long fnv = 14695981039346656037ull;
    unsigned crc = ~0u;
    for (int i = 0; i < 3 + GLOBAL_ID % 4; i++) {
        unsigned char byte = in[GLOBAL_ID * 7 + i];
        fnv = (fnv ^ byte) * 1099511628211ull;
        crc ^= byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    out[GLOBAL_ID] = (fnv << 23 | fnv >> 41) + crc;
}

KERNEL bit_fields(const unsigned* in, int* out) {
    struct { int low : 5; unsigned flag : 1; int middle : 13; unsigned high : 13; } f;
    memcpy(&f, in + GLOBAL_ID, 4);
    f.middle = f.middle / 4 + f.low;
    f.flag = f.high > 4000;
    out[GLOBAL_ID] = f.middle * 3 + (int)f.flag - (int)f.high * f.low;
}

KERNEL copy_and_fill(const unsigned char* in, unsigned char* out) {
    unsigned char staged[20];
    int i = GLOBAL_ID;
    memset(staged, i, sizeof staged);
    memcpy(staged + i % 3, in + i * 5, i % 17);
    memcpy(out + i * 20, staged, 19);
}

KERNEL heap_lists(const unsigned* in, unsigned* out) {
    struct Link { unsigned value; Link* next; } *head = nullptr;
    for (unsigned n = 0; n <= in[GLOBAL_ID] % 3; n++) {
        Link* link = static_cast<Link*>(malloc(sizeof(Link)));
        *link = {in[GLOBAL_ID + n], head};
        head = link;
    }
    while (Link* link = head) {
        out[GLOBAL_ID] = out[GLOBAL_ID] * 3 + link->value;
        head = link->next;
        free(link);
    }
}
