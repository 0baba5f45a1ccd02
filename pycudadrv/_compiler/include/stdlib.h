#pragma once
// NVRTC declares malloc, free, abs, labs and llabs.
#include "stddef.h"

// The GNU C library has these here, and much CUDA code counts on that.
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef long ssize_t;

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
