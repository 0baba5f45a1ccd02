#pragma once
// NVRTC declares clock.
