// The float64 tensor-core products, which a warp computes together.
//
// Lane 4g + t holds row g of each eight rows of A and column g of B, at k = t, t + 4 and so on.
// Of the sums it holds columns 2t and 2t + 1 of those rows.
#pragma once

__device__ __forceinline__ void mma(double* sums, const double (&a)[1], const double (&b)[1]) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[0]), "+d"(sums[1])
        : "d"(a[0]), "d"(b[0]));
}

// Sixteen rows: `upper` gains a times b, and `lower` gains a8 times b.
template <int N>
__device__ __forceinline__ void mma(double* upper, double* lower, const double (&a)[N],
                                    const double (&a8)[N], const double (&b)[N]) {
    if constexpr (N == 1)
        asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
            : "d"(a[0]), "d"(a8[0]), "d"(b[0]));
    else
        asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
            : "d"(a[0]), "d"(a8[0]), "d"(a[1]), "d"(a8[1]), "d"(b[0]), "d"(b[1]));
}
