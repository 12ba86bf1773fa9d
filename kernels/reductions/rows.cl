// One int32 for each row of a matrix, modulo 2^32. Equals lowpcl.reference.row_sums and gemv.
//
//   matrix_a_reduction       out[i] = scalar * sum of a[i, :]
//   matrix_a_reduction_dot8  the same, from dot products with a vector of ones
//   gemv                     out[i] = sum of (a[i, :] - za[i]) * (b[:] - zb)
//
// LANES work-items share a row, taking 16 bytes each in turn. The last load is partial, and its
// zero fill adds nothing.
//
//   LANES           a power of two that divides LOCAL_SIZE
//   A_TYPE, B_TYPE  as in dot.h; only gemv has a b
//   VECTOR_SIZE     16
#include "dot.h"
#include "leftovers.h"

#if !(LANES >= 1 && (LANES & (LANES - 1)) == 0) || LOCAL_SIZE % (LANES ? LANES : 1)
#error "build with -DLANES=<work-items per row: a power of two that divides LOCAL_SIZE>"
#endif
#if VECTOR_SIZE != 16
#error "build with -DVECTOR_SIZE=16"
#endif

// Runs the statement for each piece of a row that this work-item takes: `count` bytes from `at`.
#define FOR_EACH_PIECE(aligned, ...)                                           \
    if (real) {                                                                \
        long at = get_local_id(0) % LANES * 16;                                \
        if (aligned) WHOLE_PIECES(WHOLE, __VA_ARGS__)                          \
        else WHOLE_PIECES(16, __VA_ARGS__)                                     \
        const int count = real_elements(at, 16, k);                            \
        if (count) { __VA_ARGS__ }                                             \
    }
#define WHOLE_PIECES(how, ...)                                                 \
    _Pragma("unroll 4") for (; at + 16 <= k; at += LANES * 16) {               \
        const int count = how;                                                 \
        __VA_ARGS__                                                            \
    }
#define A_ALIGNED ALL_ALIGNED(uchar16, ROW(a, z, row), 0)

// The first lane of each row gets the sum over its lanes. Every work-item of the group must call.
INLINE uint total_of_lanes(uint mine, __local uint *shared) {
#if LANES > 1
    const int item = get_local_id(0);
    shared[item] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item % LANES == 0)
        for (int lane = 1; lane < LANES; lane++) mine += shared[item + lane];
#endif
    return mine;
}

#define LOCATE_ROW                                  \
    __local uint shared[LOCAL_SIZE];                \
    long z = get_global_id(0) / LANES;              \
    const long row = take_digit(&z, m);             \
    const bool real = z < batches

#define STORE_ROW(sum, then)                        \
    const uint total = total_of_lanes(sum, shared); \
    if (real && get_local_id(0) % LANES == 0) ROW(out, z, 0)[row] = as_int(then)

#define ROW_PARAMETERS                                                                 \
    __global int *out, Layout out_layout, __global const A_TYPE *a, Layout a_layout

#ifdef MATRIX_A_REDUCTION
KERNEL matrix_a_reduction(ROW_PARAMETERS, long batches, long m, long k, long scalar) {
    LOCATE_ROW;
    uint16 sums = 0;
    FOR_EACH_PIECE(A_ALIGNED, sums += as_uint16(CONVERT(int, LOAD(A_TYPE, ROW(a, z, row) + at, count)));)
    uint parts[16];  // Oclgrind takes sums.lo and sums.hi for uninitialised
    vstore16(sums, 0, parts);
    STORE_ROW(total4(vload4(0, parts) + vload4(1, parts) + vload4(2, parts) + vload4(3, parts)), total * (uint)scalar);
}
#endif

#ifdef MATRIX_A_REDUCTION_DOT8
KERNEL matrix_a_reduction_dot8(ROW_PARAMETERS, long batches, long m, long k, long scalar) {
    LOCATE_ROW;
    uint4 sums = 0;
    FOR_EACH_PIECE(A_ALIGNED, sums = sum16_a(sums, as_uint4(LOAD(A_TYPE, ROW(a, z, row) + at, count)));)
    STORE_ROW(total4(sums), total * (uint)scalar);
}
#endif

#ifdef GEMV
KERNEL gemv(ROW_PARAMETERS, __global const B_TYPE *b, Layout b_layout, long batches, long m, long k,
            __global const int *a_zero_points, long a_zero_point, long b_zero_point) {
    LOCATE_ROW;
    const uint za = real && a_zero_points ? a_zero_points[row] : a_zero_point, zb = b_zero_point;
    uint4 products = 0, a_sums = 0, b_sums = 0;
    FOR_EACH_PIECE(A_ALIGNED && ALL_ALIGNED(uchar16, ROW(b, z, 0), 0),
        const uint4 a_words = as_uint4(LOAD(A_TYPE, ROW(a, z, row) + at, count));
        const uint4 b_words = as_uint4(LOAD(B_TYPE, ROW(b, z, 0) + at, count));
        products = dot16(products, a_words, b_words);
        a_sums = sum16_a(a_sums, a_words);
        b_sums = sum16_b(b_sums, b_words);
    )
    STORE_ROW(total4(products - zb * a_sums - za * b_sums), total + (uint)k * za * zb);
}
#endif
