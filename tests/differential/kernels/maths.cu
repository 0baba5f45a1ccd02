// The maths library. Each function has a kernel for float and one for double.

// A NaN's payload depends on the instructions that the compiler picks.
template <class T> __device__ T tidy(T x) { return x == x ? x : T(-12345); }

#define KERNEL(name, T, expression)                          \
    extern "C" __global__ void name(const T* in, T* out) {   \
        using Real = T;                                      \
        Real x = in[threadIdx.x], y = in[threadIdx.x + 37];  \
        (void)y;                                             \
        out[threadIdx.x] = tidy<Real>(expression);           \
    }
#define BOTH(name, expression) \
    KERNEL(name##_f32, float, expression) KERNEL(name##_f64, double, expression)

template <class T> __device__ T huge(T x) {
    return ldexp(x, (int)threadIdx.x * (sizeof(T) == 4 ? 1 : 8));
}

template <class T> __device__ T taken_apart(T x) {
    int exponent = 0;
    T fraction = isfinite(x) ? frexp(x, &exponent) : x;
    return fraction + exponent;
}

BOTH(sin, sin(x))
BOTH(sin_huge, sin(huge(x)))
BOTH(cos_huge, cos(huge(x)))
BOTH(tan, tan(x))
BOTH(asin, asin(x / 8))
BOTH(atan2, atan2(x, y))
BOTH(exp, exp(x * 8))
BOTH(expm1, expm1(x))
BOTH(log, log(fabs(x)))
BOTH(log1p, log1p(x))
BOTH(pow, pow(x, threadIdx.x % 2 ? y : rint(y)))
BOTH(tanh, tanh(x))
BOTH(erf, erf(x))
BOTH(erfc, erfc(x))
BOTH(tgamma, tgamma(x))
BOTH(cbrt, cbrt(x))
BOTH(hypot, hypot(x, y))
BOTH(fmod, fmod(x * 1000, y))
BOTH(remainder, remainder(x * 1000, y))
BOTH(rounding, round(x) + 3 * floor(y) + 5 * ceil(x) + 7 * trunc(y) + 11 * rint(x))
BOTH(quotients, sqrt(fabs(x)) / y + 1 / x)
BOTH(frexp, taken_apart(x))
