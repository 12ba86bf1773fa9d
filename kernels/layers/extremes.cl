// The largest of `count` values that lie `step` apart, or where it first occurs. With sign = -1,
// the smallest. `a` is the first of them. Equals Extreme in lowpcl.operators.
//
//   A_TYPE  uchar or char
//   Y_TYPE  A_TYPE for EXTREME; int or long for EXTREME_POSITION
#include "elementwise.h"

#if !defined(A_TYPE) || !defined(Y_TYPE)
#error "build with -DA_TYPE=<uchar or char> and -DY_TYPE=<the same, int or long>"
#endif

#if defined(EXTREME)
#define NAME extreme
#define ANSWER (best * (int)sign)
#elif defined(EXTREME_POSITION)
#define NAME extreme_position
#define ANSWER where
#endif

#ifdef NAME
DEFINE_ACCESS(long, long, VEC(long), VECTOR_SIZE)

KERNEL NAME(OUTPUT(Y_TYPE, y), INPUT(A_TYPE, a), long count, long step, long sign) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    __global const A_TYPE *const first = ADDRESS(a);
    VEC(int) best = INT_MIN, where = 0;
    for (int i = 0; i < count; i++) {
        const VEC(A_TYPE) stored = JOIN(load_, A_TYPE)(first + i * step, a_strides.stride[0], at.span.loads);
        const VEC(int) value = CONVERT(int, stored) * (int)sign;
        where = value > best ? SPLAT(int, i) : where;
        best = AT_LEAST(best, value);
    }
    PUT(Y_TYPE, y, CONVERT(Y_TYPE, ANSWER));
}
#endif
