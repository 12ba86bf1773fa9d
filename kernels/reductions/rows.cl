// One int32 for each row of a matrix, modulo 2^32. Equals lowpcl.reference.row_sums and gemv.
//
//   matrix_a_reduction       out[i] = scalar * sum of a[i, :]
//   matrix_a_reduction_dot8  the same, from dot products with a vector of ones
//   gemv                     out[i] = sum of (a[i, :] - za[i]) * (b[:] - zb)
//
// LANES work-items share a row, taking 16 bytes each in turn. The last load is partial, and its
// zero fill adds nothing.
//
//   LANES           a power of two
//   A_TYPE, B_TYPE  as in dot.h; only gemv has a b
//   VECTOR_SIZE     16
#include "dot.h"
#include "leftovers.h"

#if !(LANES >= 1 && (LANES & (LANES - 1)) == 0)
#error "build with -DLANES=<work-items per row: a power of two>"
#endif
#if LANES > LOCAL_SIZE  // the driver allows only smaller groups, so some work-items are spare
#undef LANES
#define LANES LOCAL_SIZE
#endif
#if VECTOR_SIZE != 16
#error "build with -DVECTOR_SIZE=16"
#endif

#if defined(MATRIX_A_REDUCTION)
#define NAME matrix_a_reduction
#elif defined(MATRIX_A_REDUCTION_DOT8)
#define NAME matrix_a_reduction_dot8
#elif defined(GEMV)
#define NAME gemv
#endif

#ifdef NAME
// Each kernel uses some of these, and the compiler drops the others.
typedef struct {
    uint16 bytes;
    uint4 a, b, products;
} Sums;

INLINE void add_piece(Sums *sums, __global const A_TYPE *a, __global const B_TYPE *b, int count) {
    const VEC(A_TYPE) piece = LOAD(A_TYPE, a, count);
#ifdef MATRIX_A_REDUCTION
    sums->bytes += as_uint16(CONVERT(int, piece));
#else
    sums->a = sum16(sums->a, as_uint4(piece), A_SIGNED);
#endif
#ifdef GEMV
    const uint4 b_words = as_uint4(LOAD(B_TYPE, b, count));
    sums->b = sum16(sums->b, b_words, B_SIGNED);
    sums->products = dot16(sums->products, as_uint4(piece), b_words, A_SIGNED, B_SIGNED);
#endif
}

// Adds the pieces of a row that this work-item takes.
INLINE void add_row(Sums *sums, __global const A_TYPE *a, __global const B_TYPE *b, long k) {
    long at = (get_local_id(0) % LANES) * 16;
    if (ALL_ALIGNED(uchar16, a, 0) && ALL_ALIGNED(uchar16, b, 0)) {
        _Pragma("unroll 4") for (; at + 16 <= k; at += LANES * 16) {
            add_piece(sums, a + at, b + at, WHOLE);
        }
    } else {
        _Pragma("unroll 4") for (; at + 16 <= k; at += LANES * 16) {
            add_piece(sums, a + at, b + at, 16);
        }
    }
    if (at < k) add_piece(sums, a + at, b + at, real_elements(at, 16, k));
}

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

KERNEL NAME(__global int *out, Layout out_layout, __global const A_TYPE *a, Layout a_layout,
#ifdef GEMV
            __global const B_TYPE *b, Layout b_layout, long batches, long m, long k,
            __global const int *a_zero_points, long a_zero_point, long b_zero_point) {
#else
            long batches, long m, long k, long scalar) {
#endif
    __local uint shared[LOCAL_SIZE];
    long z = get_global_id(0) / LANES;
    const long row = take_digit(&z, m);
    const bool real = z < batches;
    Sums sums = {(uint16)(0), (uint4)(0), (uint4)(0), (uint4)(0)};
#ifdef GEMV
    const uint za = real && a_zero_points ? a_zero_points[row] : a_zero_point, zb = b_zero_point;
    if (real) add_row(&sums, ROW(a, z, row), ROW(b, z, 0), k);
    const uint own_part = total4(sums.products - zb * sums.a - za * sums.b);
    const uint total = total_of_lanes(own_part, shared) + (uint)k * za * zb;
#else
    if (real) add_row(&sums, ROW(a, z, row), (__global const B_TYPE *)ROW(a, z, row), k);
    uint parts[16];  // Oclgrind takes the halves of a vector for uninitialised
    vstore16(sums.bytes, 0, parts);
    UNROLL for (int i = 0; i < 4; i++) sums.a += vload4(i, parts);
    const uint total = total_of_lanes(total4(sums.a), shared) * (uint)scalar;
#endif
    if (real && get_local_id(0) % LANES == 0) ROW(out, z, 0)[row] = as_int(total);
}
#endif
