#pragma once
// Names enter std one by one. A using-directive would bring in all of cuda::std, and under
// `using namespace std` its sqrt and the like would clash with those that NVRTC declares.
#define __STD(name) namespace std { using ::cuda::std::name; }
#define __STD_V(name) __STD(name) __STD(name##_v)
#define __STD_T(name) __STD(name) __STD(name##_t)
#define __STD_C(name) namespace std { using ::name; }
