#pragma once
// NVRTC declares size_t, ptrdiff_t and NULL.
#ifndef offsetof
#define offsetof(type, member) (::size_t)(__INTADDR__(&((type*)0)->member))
#endif
