// Between real numbers and stored integers. Equals lowpcl.reference.quantize and dequantize.
//
//   quantize:    q = saturate(round(x / scale) + zero_point)
//   dequantize:  x = (q - zero_point) * scale
//
//   Q_TYPE     uchar, char or short
//   TIES_AWAY  quantize only: 1 rounds ties away from zero, 0 to even
#include "elementwise.h"

#ifndef Q_TYPE
#error "build with -DQ_TYPE=<uchar, char or short>"
#endif

#ifdef QUANTIZE
#ifndef TIES_AWAY
#error "build with -DTIES_AWAY=<0 or 1>"
#endif
KERNEL quantize(OUTPUT(Q_TYPE, q), INPUT(float, x), PARAMS(q)) {
    LOCATE;
    const VEC(float) steps = limited(divide(GET(float, x), GET(float, q_scale)));
    const VEC(int) rounded = TIES_AWAY ? nearest_away(steps) : nearest_even(steps);
    PUT(Q_TYPE, q, NARROW(Q_TYPE, rounded + GET(int, q_zero_point)));
}
#endif

#ifdef DEQUANTIZE
KERNEL dequantize(OUTPUT(float, x), QUANTIZED(Q_TYPE, q)) {
    LOCATE;
    PUT(float, x, REAL(Q_TYPE, q));
}
#endif
