#pragma once
// NVRTC declares memcpy and memset. Device code has no others, under nvcc either.
#include "stddef.h"
