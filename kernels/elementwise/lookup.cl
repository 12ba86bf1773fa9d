// Any element-wise operator on 16 bits of input, under any rounding: the host fills a table with
// the operator's formula. Equals Lookup in lowpcl.operators.
//
//   look_up        y = table[a]
//   look_up_pairs  y = table[a][b], for bytes
//
// Only bits move, so types stand for their sizes, and a signed input indexes as if unsigned.
//
//   X_TYPE  uchar or short
//   Y_TYPE  uchar, short or uint
#include "elementwise.h"

#if !defined(X_TYPE) || !defined(Y_TYPE)
#error "build with -DX_TYPE=<uchar or short> and -DY_TYPE=<uchar, short or uint>"
#endif

INLINE VEC(Y_TYPE) entries(__global const Y_TYPE *table, VEC(int) index) {
    int indices[VECTOR_SIZE];
    Y_TYPE lanes[VECTOR_SIZE];
    VSTORE(index, indices);
    ALWAYS_UNROLL for (int i = 0; i < VECTOR_SIZE; i++) lanes[i] = table[indices[i]];
    return VLOAD(lanes);
}

#ifdef LOOK_UP
KERNEL look_up(OUTPUT(Y_TYPE, y), INPUT(X_TYPE, a), __global const Y_TYPE *table) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    PUT(Y_TYPE, y, entries(table, CONVERT(int, GET(X_TYPE, a)) & 0xFFFF));
}
#endif

#ifdef LOOK_UP_PAIRS
KERNEL look_up_pairs(OUTPUT(Y_TYPE, y), INPUT(uchar, a), INPUT(uchar, b),
                     __global const Y_TYPE *table) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    if (STREAMS(Y_TYPE, y) && STREAMS(uchar, a) && STREAMS(uchar, b)) {
        const VEC(int) index = (LOAD_WHOLE_AS_INT(uchar, STREAMED(a)) << 8) |
                               LOAD_WHOLE_AS_INT(uchar, STREAMED(b));
        STORE(Y_TYPE, entries(table, index), STREAMED(y), WHOLE);
        return;
    }
    PUT(Y_TYPE, y, entries(table, CONVERT(int, GET(uchar, a)) << 8 | CONVERT(int, GET(uchar, b))));
}
#endif
