#pragma once
// NVRTC declares va_list and its macros.
