// The largest value along the middle axis of a dense [outer, count, inner], or where it first
// occurs. With sign = -1, the smallest. One work-item makes one result. Equals Extreme in
// lowpcl.operators.
//
//   X_TYPE  uchar or char
//   Y_TYPE  X_TYPE for EXTREME; int or long for EXTREME_POSITION
#include "vectors.h"

#if !defined(X_TYPE) || !defined(Y_TYPE)
#error "build with -DX_TYPE=<uchar or char> and -DY_TYPE=<the same, int or long>"
#endif

#if defined(EXTREME)
#define NAME extreme
#define ANSWER (best * sign)
#elif defined(EXTREME_POSITION)
#define NAME extreme_position
#define ANSWER where
#endif

#ifdef NAME
KERNEL NAME(__global Y_TYPE *y, long y_offset, __global const X_TYPE *x, long x_offset, long outer,
            long count, long inner, long sign) {
    long item = get_global_id(0);
    const long column = take_digit(&item, inner);
    if (item >= outer) return;
    x += x_offset + item * count * inner + column;
    int best = INT_MIN, where = 0;
    for (int i = 0; i < count; i++) {
        const int value = x[i * inner] * (int)sign;
        where = value > best ? i : where;
        best = value > best ? value : best;
    }
    y[y_offset + get_global_id(0)] = (Y_TYPE)ANSWER;
}
#endif
