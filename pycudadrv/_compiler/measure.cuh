// Follows the user's source when it is compiled for its debug information. That leaves out each
// struct's alignment and namespaces, and the members of one that is only pointed to. A function
// that uses `__measured<T>` brings all three. Every name is a reserved one, which no macro changes.
#pragma pack()
namespace __pycudadrv {
template <class __t> struct __measured { char __first; __t __second; };
template <class __t> __device__ void __keep(__measured<__t>* __m) { __m->__first = 0; }

template <class __t, class = char[1]> struct __struct { __device__ static void __run() {} };
template <class __t>
struct __struct<__t, char[sizeof(__t[1]) && (__is_class(__t) || __is_union(__t))]> {
  __device__ static void __run() { __keep<__t>(0); }
};
template <class __t> struct __behind : __struct<__t> {};
template <class __t> struct __behind<__t*> : __behind<__t> {};
template <class __t> struct __behind<const __t> : __behind<__t> {};
template <class __t> struct __behind<volatile __t> : __behind<__t> {};
template <class __t> struct __behind<const volatile __t> : __behind<__t> {};

// NVRTC 12.4 omits the parameters of a kernel that a macro declares. This has the same types.
template <int __kernel, class... __t> __device__ void __like(__t*... __pointers) {}

template <class... __t> struct __parameters {
  template <int __kernel> __device__ static void __run() {
    bool __each[] = {true, (__behind<__t>::__run(), true)...};
    __like<__kernel, __t...>((__t*)0 ...);
  }
};
template <class... __t> __device__ __parameters<__t...> __of(void (*)(__t...), int);
// A C symbol does not tell its namespace. Where the name is not found, a stand-in comes here.
struct __absent;
__device__ __parameters<> __of(int (*)(__absent*), ...);
}
