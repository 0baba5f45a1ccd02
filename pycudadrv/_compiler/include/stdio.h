#pragma once
// NVRTC declares printf.
#include "stddef.h"
