// Between real numbers and stored integers. Equals lowpcl.reference.quantize and dequantize.
//
//   quantize:    q = saturate(round(x / scale) + zero_point)
//   dequantize:  x = (q - zero_point) * scale
//
//   Q_TYPE    uchar, char or short
//   ROUNDING  quantize only: one of the six below, as in lowpcl/presets/quantizing.py
#include "elementwise.h"

#ifndef Q_TYPE
#error "build with -DQ_TYPE=<uchar, char or short>"
#endif

#ifdef QUANTIZE
#define EVEN 1
#define AWAY 2
#define RECIPROCAL 3
#define FLOAT64 4
#define RECIPROCAL_SUM 5
#define FUSED 6
#if !(ROUNDING >= EVEN && ROUNDING <= FUSED)
#error "build with -DROUNDING=<EVEN, AWAY, RECIPROCAL, FLOAT64, RECIPROCAL_SUM or FUSED>"
#endif

INLINE VEC(int) rounded(VEC(float) x, VEC(float) scale) {
    if (ROUNDING == EVEN) return nearest_even(limited(in_steps(x, scale)));
    if (ROUNDING == AWAY) return nearest_away(limited(in_steps(x, scale)));
    if (ROUNDING == RECIPROCAL) {
        return nearest_even(limited(number(x * in_steps(SPLAT(float, 1), scale))));
    }
    // A float64 quotient of two floats is a tie only if the true one is. The float32 quotient can
    // also be rounded up onto a tie; the sign of the remainder, which fma gives exactly, shows it.
    const VEC(int) whole = nearest_away(limited(in_steps(fabs(x), scale)));
    const VEC(float) remainder = fma(0.5f - CONVERT(float, whole), scale, fabs(x));
    const VEC(int) size = remainder < 0.0f ? whole - 1 : whole;
    return x < 0.0f ? -size : size;
}

// PyTorch adds the zero point before it rounds.
INLINE VEC(int) stored(VEC(float) x, VEC(float) scale, VEC(int) zero_point) {
    if (ROUNDING <= FLOAT64) return rounded(x, scale) + zero_point;
    const VEC(float) inverse = in_steps(SPLAT(float, 1), scale);
    const VEC(float) zero = CONVERT(float, zero_point);
    const VEC(float) steps = ROUNDING == FUSED ? fma(x, inverse, zero) : x * inverse + zero;
    return nearest_even(limited(number(steps)));
}

KERNEL quantize(OUTPUT(Q_TYPE, q), INPUT(float, x), PARAMS(q)) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    const VEC(int) steps = stored(GET(float, x), GET(float, q_scale), GET(int, q_zero_point));
    PUT(Q_TYPE, q, NARROW(Q_TYPE, steps));
}
#endif

#ifdef DEQUANTIZE
KERNEL dequantize(OUTPUT(float, x), QUANTIZED(Q_TYPE, q)) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    PUT(float, x, REAL(Q_TYPE, q));
}
#endif
