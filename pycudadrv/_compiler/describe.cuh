// Follows the user's source, and makes the compiler spell a kernel's parameters in one mangled
// name. It adds no code. Every name is a reserved one, so that no macro of the user's changes it.
#pragma nv_diag_suppress 177, 1301
// Where looking into a user's type is an error, less is asked: 1 for no members, and 0 for no sizes
// behind pointers either.
#ifndef __PYCUDADRV_DETAIL
#define __PYCUDADRV_DETAIL 2
#endif
namespace __pycudadrv {
using __size = decltype(sizeof 0);
template <class...> struct __list {};
// The parts of a struct are its members, and that of a pointer is what it points to.
template <class __t, __size __bytes, __size __alignment, class __parts> struct __type {};
struct __none {};

#ifdef __CUDACC_RTC__
template <class> __global__ void __answer();
#else
template <class> __device__ char __answer;
#endif

template <class __t, int __depth, bool = true> struct __members { using __is = __list<>; };

// Only a parameter's own pointer is followed to the members, since a struct may point to itself.
#if __PYCUDADRV_DETAIL > 0
template <class __t, int __depth, __size __bytes = sizeof(__t)>
__device__ __type<__t, __bytes, alignof(__t), typename __members<__t, __depth ? 4 : 0>::__is>
__measure(int);
#endif
template <class __t, int> __device__ __type<__t, 0, 1, __list<>> __measure(...);

template <class __t, int __depth, bool = __is_enum(__t)> struct __describe {
  using __is = __type<__t, sizeof(__t), alignof(__t), typename __members<__t, __depth>::__is>;
};
template <class __t, int __depth> struct __describe<__t*, __depth, false> {
  using __target = decltype(__measure<__t, __depth>(0));
  using __is = __type<__t*, sizeof(__t*), alignof(__t*), __list<__target>>;
};
template <class __t, int __depth>
struct __describe<__t, __depth, true> : __describe<__underlying_type(__t), __depth> {};

#if __cplusplus >= 201703L && __PYCUDADRV_DETAIL > 1
// A struct is initialised from values that convert to anything. Each conversion leaves its type
// behind, as the result of a friend function. An array member counts as its elements.
template <class __s, int> struct __slot { friend __device__ auto __member(__slot); };
template <class __s, int __i, class __t> struct __note {
  friend __device__ auto __member(__slot<__s, __i>) { return __list<__t>(); }
};
template <class __s, int __i> struct __spy {
  template <class __t, __size = sizeof(__note<__s, __i, __t>)> __device__ operator __t() const;
};
struct __anything { template <class __t> __device__ operator __t() const; };
template <int> using __value = __anything;
template <int... __i> using __values = __list<__value<__i>...>;
template <class __t> __device__ __t __only(__list<__t>);
template <class __s, int __i> using __at = decltype(__only(__member(__slot<__s, __i>())));

// As functions, these two go wrong in CUDA 13.0.
template <class __s, class, class = void> constexpr bool __takes = false;
template <class __s, class... __v>
constexpr bool __takes<__s, __list<__v...>, decltype(void(__s{__v()...}))> = true;
template <class __s, class, class = void> constexpr bool __has_more = false;
template <class __s, class... __v>
constexpr bool __has_more<__s, __list<__v...>, decltype(void(__s{__v()..., {}}))> = true;
template <class __s, int... __i> struct __noted {
  using __is = decltype(__s{__spy<__s, __i>()...});
};

template <class __s, int __depth, int... __i> __device__ auto __by_ones() {
  constexpr int __n = sizeof...(__i);
  if constexpr (__takes<__s, __values<__i..., __n>>)
    return __by_ones<__s, __depth, __i..., __n>();
  else if constexpr (__has_more<__s, __values<__i...>>) return __list<>();
  else if constexpr (!sizeof(__noted<__s, __i...>)) return __list<>();
  else if constexpr ((__is_empty(__at<__s, __i>) || ...)) return __list<>();  // May take no room.
  else return __list<typename __describe<__at<__s, __i>, __depth + 1>::__is...>();
}
// Each try costs as much as it has values, so the count goes up in strides first.
#define __PYCUDADRV_EIGHT __n, __n + 1, __n + 2, __n + 3, __n + 4, __n + 5, __n + 6, __n + 7
template <class __s, int __depth, int... __i> __device__ auto __by_eights() {
  constexpr int __n = sizeof...(__i);
  if constexpr (__n == 64) return __list<>();
  else if constexpr (__takes<__s, __values<__i..., __PYCUDADRV_EIGHT>>)
    return __by_eights<__s, __depth, __i..., __PYCUDADRV_EIGHT>();
  else return __by_ones<__s, __depth, __i...>();
}
template <class __t, int __depth>
struct __members<__t, __depth, __is_class(__t) && __is_aggregate(__t) && (__depth < 4)> {
  using __is = decltype(__by_eights<__t, __depth>());
};
#endif

// A parameter that is an enum keeps its name.
template <class... __t> using __kernel = __list<typename __describe<__t, 0, false>::__is...>;
template <class __t> struct __reader {
  template <class... __p> __device__ static __kernel<__p...> __read(void (*)(__p...));
};
}
namespace __pycudadrv_absent {}
