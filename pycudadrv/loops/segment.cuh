// The values of one index: a range, or a list of integers in device memory.
template <class Offset, bool unit_steps>
struct Segment {
    Offset first;
    Offset step;  // For a list, the bytes of an element: negative if it is signed.
    const void* list;

    __device__ __forceinline__ long long operator[](Offset at) const {
        // 32-bit offsets are chosen only when every segment is a range within an int.
        if (sizeof(Offset) == 4) return first + (unit_steps ? at : at * step);
        // Unsigned, because the product may wrap on the way to a value that fits.
        if (!list) return first + static_cast<unsigned long long>(at) * step;
        switch (step) {
            case -1: return static_cast<const signed char*>(list)[at];
            case 1: return static_cast<const unsigned char*>(list)[at];
            case -2: return static_cast<const short*>(list)[at];
            case 2: return static_cast<const unsigned short*>(list)[at];
            case -4: return static_cast<const int*>(list)[at];
            case 4: return static_cast<const unsigned*>(list)[at];
            default: return static_cast<const long long*>(list)[at];
        }
    }
};
