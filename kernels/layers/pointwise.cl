// Element-wise operators on too many bits for a table. Each float32 step is rounded once, in the
// order in which the function of lowpcl.reference that has the kernel's name takes them.
//
//   A_TYPE, B_TYPE, C_TYPE  the inputs' types, in order
//   Y_TYPE                  uchar, char or short
#include "elementwise.h"

#if !defined(A_TYPE) || !defined(B_TYPE) || !defined(Y_TYPE) || \
    (defined(NORMALIZE_PLANAR_YUV) && !defined(C_TYPE))
#error "build with -DY_TYPE, and -DA_TYPE, -DB_TYPE and -DC_TYPE for as many inputs as there are"
#endif

#ifdef MULTIPLY
KERNEL multiply(OUTPUT(Y_TYPE, y), QUANTIZED(A_TYPE, a), QUANTIZED(B_TYPE, b), float factor,
                float scale, long zero_point) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    const VEC(float) product = REAL(A_TYPE, a) * REAL(B_TYPE, b) * factor;
    const VEC(float) steps = in_steps(product, SPLAT(float, scale));
    PUT(Y_TYPE, y, NARROW(Y_TYPE, nearest_even(limited(steps + (float)zero_point))));
}
#endif

#ifdef NORMALIZE_PLANAR_YUV
KERNEL normalize_planar_yuv(OUTPUT(Y_TYPE, y), QUANTIZED(A_TYPE, a), QUANTIZED(B_TYPE, mean),
                            QUANTIZED(C_TYPE, std), float scale, long zero_point) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    const VEC(float) real = divide(REAL(A_TYPE, a) - REAL(B_TYPE, mean), REAL(C_TYPE, std));
    const VEC(int) steps = nearest_away(limited(in_steps(real, SPLAT(float, scale))));
    PUT(Y_TYPE, y, NARROW(Y_TYPE, steps + (int)zero_point));
}
#endif
