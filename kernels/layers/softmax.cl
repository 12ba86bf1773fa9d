// Softmax along each dense row, in steps of 1/256. Equals lowpcl.reference.softmax.
// One work-item takes one row. `powers` has the exponential of each distance below its largest.
//
// Qm is an int with m integer bits, in which 1 is 2^(31 - m).
//
//   X_TYPE       uchar or char
//   VECTOR_SIZE  1
//   One guard for each arithmetic: SOFTMAX_FIXED_POINT or SOFTMAX_FLOAT32
#include "floats.h"

#if !defined(X_TYPE) || VECTOR_SIZE != 1
#error "build with -DX_TYPE=<uchar or char> and -DVECTOR_SIZE=1"
#endif

INLINE int largest(__global const X_TYPE *x, long n) {
    int most = x[0];
    for (long i = 1; i < n; i++) most = AT_LEAST(most, x[i]);
    return most;
}

INLINE X_TYPE stored(int steps) { return bound_int(steps, 0, 255) - ((X_TYPE)-1 < 0 ? 128 : 0); }

#ifdef SOFTMAX_FLOAT32
KERNEL softmax_float32(__global X_TYPE *y, __global const X_TYPE *x, long offset, long rows,
                       long n, __global const float *powers, float scale) {
    const long row = get_global_id(0);
    if (row >= rows) return;
    x += offset + row * n, y += row * n;
    const int most = largest(x, n);
    float total = 0;
    for (long i = 0; i < n; i++) total += powers[most - x[i]];
    const float unit = divide(1.0f, total * scale);
    for (long i = 0; i < n; i++) y[i] = stored(nearest_away(powers[most - x[i]] * unit));
}
#endif

#ifdef SOFTMAX_FIXED_POINT
#define MUL doubling_high_mul

// 1 / (2 * d) in Q0, for 1/2 <= d < 1 in Q0: three Newton steps in Q2, from 48/17 - 32/17 * d.
INLINE int reciprocal(int d) {
    int x = 1515870810 + MUL(d, -1010580540);
    for (int step = 0; step < 3; step++) {
        x += saturating_shift_left(MUL(x, (1 << 29) - MUL(d, x)), 2);
    }
    return saturating_shift_left(x, 1);
}

KERNEL softmax_fixed_point(__global X_TYPE *y, __global const X_TYPE *x, long offset, long rows,
                           long n, __global const int *powers) {
    const long row = get_global_id(0);
    if (row >= rows) return;
    x += offset + row * n, y += row * n;
    const int most = largest(x, n);
    long sum = 0;  // in Q12. From 512 up, every share rounds to 0.
    for (long i = 0; i < n; i++) sum += rounding_shift(powers[most - x[i]], 12);
    const int total = AT_MOST(sum, 1 << 28), bits = 32 - clz(total);
    const int unit = reciprocal(total << (31 - bits));
    for (long i = 0; i < n; i++)
        y[i] = stored(bits > 28 ? 0 : rounding_shift(MUL(unit, powers[most - x[i]]), bits + 3));
}
#endif
