// float32 steps that give the same bits on every device.
//
//   CORRECT_DIVISION  defined if the build has -cl-fp32-correctly-rounded-divide-sqrt
#include "fixed_point.h"

// The nearest int, with ties to even, for |x| <= 2^22. In x + 1.5 * 2^23 the last bit is worth 1,
// so the addition rounds, and the low bits hold the answer. That is faster than a conversion.
INLINE VEC(int) nearest_even(VEC(float) x) { return AS(int, x + 0x1.8p23f) - 0x4B400000; }

// The nearest int, with ties away from zero, for |x| <= 2^22. The fraction is exact.
INLINE VEC(int) nearest_away(VEC(float) x) {
    const VEC(int) whole = CONVERT(int, x);
    return whole + CONVERT(int, (x - CONVERT(float, whole)) * 2.0f);
}

#ifdef CORRECT_DIVISION
INLINE VEC(float) divide(VEC(float) a, VEC(float) b) { return a / b; }
#else
// OpenCL lets a / b be off by 2.5 ulp. So divide the significands as integers, note any remainder
// in the last bit, and let the conversion to float round once.
INLINE float divide_one(float a, float b) {
    if (a == 0 || b == 0 || !isfinite(a) || !isfinite(b)) return a / b;
    const int a_exponent = ilogb(a), b_exponent = ilogb(b);
    const ulong numerator = (ulong)ldexp(fabs(a), 23 - a_exponent) << 28;
    const ulong denominator = (ulong)ldexp(fabs(b), 23 - b_exponent);
    const uint quotient = (uint)(numerator / denominator) | (numerator % denominator != 0);
    const float magnitude = ldexp(convert_float_rte(quotient), a_exponent - b_exponent - 28);
    return (a < 0) != (b < 0) ? -magnitude : magnitude;
}

INLINE VEC(float) divide(VEC(float) a, VEC(float) b) {
    float numerators[VECTOR_SIZE], denominators[VECTOR_SIZE];
    VSTORE(a, numerators);
    VSTORE(b, denominators);
    for (int i = 0; i < VECTOR_SIZE; i++) {
        numerators[i] = divide_one(numerators[i], denominators[i]);
    }
    return VLOAD(numerators);
}
#endif
