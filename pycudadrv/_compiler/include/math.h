#pragma once
// NVRTC declares the functions, for float and for double.

// Source that was written for NVRTC often has its own.
#ifndef M_E
#define M_E 2.7182818284590452354
#endif
#ifndef M_LOG2E
#define M_LOG2E 1.4426950408889634074
#endif
#ifndef M_LOG10E
#define M_LOG10E 0.43429448190325182765
#endif
#ifndef M_LN2
#define M_LN2 0.69314718055994530942
#endif
#ifndef M_LN10
#define M_LN10 2.30258509299404568402
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef M_PI_2
#define M_PI_2 1.57079632679489661923
#endif
#ifndef M_PI_4
#define M_PI_4 0.78539816339744830962
#endif
#ifndef M_1_PI
#define M_1_PI 0.31830988618379067154
#endif
#ifndef M_2_PI
#define M_2_PI 0.63661977236758134308
#endif
#ifndef M_2_SQRTPI
#define M_2_SQRTPI 1.12837916709551257390
#endif
#ifndef M_SQRT2
#define M_SQRT2 1.41421356237309504880
#endif
#ifndef M_SQRT1_2
#define M_SQRT1_2 0.70710678118654752440
#endif
#ifndef HUGE_VAL
#define HUGE_VAL (1.0 / 0.0)
#endif
#ifndef HUGE_VALF
#define HUGE_VALF (1.0f / 0.0f)
#endif
#ifndef MAXFLOAT
#define MAXFLOAT 3.40282347e+38F
#endif
// No macros, because libcu++ may define those later.
#ifndef INFINITY
__device__ constexpr float INFINITY = 1.0f / 0.0f;
#endif
#ifndef NAN
__device__ constexpr float NAN = __builtin_bit_cast(float, 0x7fc00000);
#endif

// As in C++, an integer counts as a double, and so does a float beside either.
namespace __standard {
template <class> struct __integer {};
#define __INTEGER(type) template <> struct __integer<type> { using __is = double; };
__INTEGER(bool) __INTEGER(char) __INTEGER(signed char) __INTEGER(unsigned char) __INTEGER(short)
__INTEGER(unsigned short) __INTEGER(int) __INTEGER(unsigned) __INTEGER(long)
__INTEGER(unsigned long) __INTEGER(long long) __INTEGER(unsigned long long)
template <class __t> struct __number : __integer<__t> {};
template <> struct __number<float> { using __is = double; };
template <> struct __number<double> { using __is = double; };
}
#define __OF_ONE(name)                                                    \
  template <class __t, class = typename __standard::__integer<__t>::__is> \
  __device__ double name(__t __x) { return name(double(__x)); }
#define __OF_TWO(name)                                                              \
  template <class __t, class __u, class = typename __standard::__number<__t>::__is, \
            class = typename __standard::__number<__u>::__is>                       \
  __device__ double name(__t __x, __u __y) { return name(double(__x), double(__y)); }
__OF_ONE(acos) __OF_ONE(acosh) __OF_ONE(asin) __OF_ONE(asinh) __OF_ONE(atan) __OF_ONE(atanh)
__OF_ONE(cbrt) __OF_ONE(ceil) __OF_ONE(cos) __OF_ONE(cosh) __OF_ONE(erf) __OF_ONE(erfc)
__OF_ONE(exp) __OF_ONE(exp2) __OF_ONE(expm1) __OF_ONE(fabs) __OF_ONE(floor) __OF_ONE(lgamma)
__OF_ONE(log) __OF_ONE(log10) __OF_ONE(log1p) __OF_ONE(log2) __OF_ONE(logb) __OF_ONE(nearbyint)
__OF_ONE(rint) __OF_ONE(round) __OF_ONE(sin) __OF_ONE(sinh) __OF_ONE(sqrt) __OF_ONE(tan)
__OF_ONE(tanh) __OF_ONE(tgamma) __OF_ONE(trunc)
__OF_TWO(atan2) __OF_TWO(copysign) __OF_TWO(fdim) __OF_TWO(fmax) __OF_TWO(fmin) __OF_TWO(fmod)
__OF_TWO(hypot) __OF_TWO(nextafter) __OF_TWO(pow) __OF_TWO(remainder)
#undef __INTEGER
#undef __OF_ONE
#undef __OF_TWO
