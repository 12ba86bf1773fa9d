// out[c, n] = scalar * sum of b[k, n] over the rows k of chunk c, modulo 2^32.
// With one chunk it equals lowpcl.reference.column_sums. A tall matrix is summed in several, so
// that all of a device has work, and a second launch sums those.
//
// LANES work-items share VECTOR_SIZE columns of a chunk, taking rows in turn. The first block of
// columns is shifted.
//
//   B_TYPE  uchar or char; int for the second launch
//   LANES   a power of two
#include "leftovers.h"

#ifndef B_TYPE
#error "build with -DB_TYPE=<uchar, char or int>"
#endif
#if !(LANES >= 1 && (LANES & (LANES - 1)) == 0)
#error "build with -DLANES=<work-items per block: a power of two>"
#endif
#if LANES > LOCAL_SIZE  // the driver allows only smaller groups, so some work-items are spare
#undef LANES
#define LANES LOCAL_SIZE
#endif

#ifdef MATRIX_B_REDUCTION
#define BLOCKS (LOCAL_SIZE / LANES)  // in a group; neighbours read neighbouring bytes

INLINE VEC(uint) sum_rows(__global const B_TYPE *p, long step, long first, long end, int count) {
    VEC(uint) sums = 0;
    _Pragma("unroll 4") for (long row = first; row < end; row += LANES)
        sums += AS(uint, count == WHOLE ? LOAD_WHOLE_AS_INT(B_TYPE, p + row * step)
                                        : CONVERT(int, LOAD(B_TYPE, p + row * step, count)));
    return sums;
}

KERNEL matrix_b_reduction(__global int *out, Layout out_layout, __global const B_TYPE *b,
                          Layout b_layout, long batches, long k, long n, long chunks, long scalar) {
    const int item = get_local_id(0), lane = item / BLOCKS;
    long z = get_group_id(0) * BLOCKS + item % BLOCKS;
    const Span span = shifted_block(take_digit(&z, cdiv(n, VECTOR_SIZE)), VECTOR_SIZE, n);
    const long chunk = take_digit(&z, chunks), height = cdiv(k, chunks);
    const long first = chunk * height + lane, end = z < batches ? min(k, (chunk + 1) * height) : 0;

    __global const B_TYPE *const p = ROW(b, z, 0) + span.start;
    VEC(uint) sums = span.loads == VECTOR_SIZE && ALL_ALIGNED(VEC(B_TYPE), p, b_layout.row)
                         ? sum_rows(p, b_layout.row, first, end, WHOLE)
                         : sum_rows(p, b_layout.row, first, end, span.loads);
#if LANES > 1
    __local VEC(uint) shared[LOCAL_SIZE];
    shared[item] = sums;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0)
        for (int other = 1; other < LANES; other++) sums += shared[item + other * BLOCKS];
#endif
    if (lane == 0 && z < batches)
        STORE(int, AS(int, sums * (uint)scalar), ROW(out, z, chunk) + span.start, span.stores);
}
#endif
