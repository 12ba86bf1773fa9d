// out[c, n] = scalar * sum of b[k, n] over the rows k of chunk c, modulo 2^32.
// With one chunk it equals lowpcl.reference.column_sums. A tall matrix is summed in several, so
// that all of a device has work, and a second launch sums those.
//
// One work-item sums VECTOR_SIZE columns of one chunk, with the first block shifted.
//
//   B_TYPE  uchar or char; int for the second launch
#include "leftovers.h"

#ifndef B_TYPE
#error "build with -DB_TYPE=<uchar, char or int>"
#endif

#ifdef MATRIX_B_REDUCTION
KERNEL matrix_b_reduction(__global int *out, Layout out_layout, __global const B_TYPE *b,
                          Layout b_layout, long batches, long k, long n, long chunks, long scalar) {
    long z = get_global_id(0);
    const Span span = shifted_block(take_digit(&z, cdiv(n, VECTOR_SIZE)), VECTOR_SIZE, n);
    const long chunk = take_digit(&z, chunks);
    if (z >= batches) return;

    const long height = cdiv(k, chunks), end = min(k, (chunk + 1) * height);
    VEC(uint) sums = 0;
    _Pragma("unroll 4") for (long row = chunk * height; row < end; row++)
        sums += AS(uint, CONVERT(int, LOAD(B_TYPE, ROW(b, z, row) + span.start, span.loads)));
    STORE(int, AS(int, sums * (uint)scalar), ROW(out, z, chunk) + span.start, span.stores);
}
#endif
