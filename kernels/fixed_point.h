// The fixed-point primitives of lowpcl.reference, on vectors of int.
// Signed overflow is undefined in OpenCL C, so whatever may wrap is computed as unsigned.
#include "vectors.h"

// min, max and clamp as plain selections: PoCL's library versions are much slower.
#define AT_LEAST(x, low) ((x) < (low) ? (low) : (x))
#define AT_MOST(x, high) ((x) > (high) ? (high) : (x))
#define DEFINE_BOUND(type)                                              \
    INLINE VEC(type) bound_##type(VEC(type) x, type low, type high) {   \
        x = AT_LEAST(x, SPLAT(type, low));                              \
        return AT_MOST(x, SPLAT(type, high));                           \
    }
DEFINE_BOUND(int)
DEFINE_BOUND(long)
#ifdef GPU
INLINE VEC(float) bound_float(VEC(float) x, float low, float high) {
    return fmin(fmax(x, low), high);
}
#else
DEFINE_BOUND(float)
#endif

INLINE VEC(int) wrapping_add(VEC(int) a, VEC(int) b) { return AS(int, AS(uint, a) + AS(uint, b)); }
INLINE VEC(int) wrapping_mul(VEC(int) a, VEC(int) b) { return AS(int, AS(uint, a) * AS(uint, b)); }
INLINE VEC(int) wrap(VEC(long) x) { return AS(int, CONVERT(uint, x)); }

// Shifts take 0 <= n <= 31.
INLINE VEC(int) wrapping_shift_left(VEC(int) x, VEC(int) n) {
    return AS(int, AS(uint, x) << AS(uint, n));
}

INLINE VEC(int) saturating_shift_left(VEC(int) x, VEC(int) n) {
    const VEC(int) shifted = wrapping_shift_left(x, n);
    return (shifted >> n) == x ? shifted : (x >> 31) ^ INT_MAX;
}

// a * b / 2^31, with ties toward plus infinity. Only a = b = INT_MIN would have to saturate, and
// no caller passes that.
#ifndef doubling_high_mul
INLINE VEC(int) doubling_high_mul(VEC(int) a, VEC(int) b) {
    return wrap((CONVERT(long, a) * CONVERT(long, b) + HIGH_MUL_HALF) >> 31);
}
#endif

// x / 2^n, rounded up when the bits shifted out, plus `tie_breaker` (0 or -1), reach a half.
// The sum is unsigned and below 2^32. With n = 0 nothing is shifted out, and nothing is added.
INLINE VEC(int) shift_to_nearest(VEC(int) x, VEC(int) n, VEC(int) tie_breaker) {
    const VEC(uint) mask = (SPLAT(uint, 1) << AS(uint, n)) - 1u;
    const VEC(uint) nudge = (((mask + 1u) >> 1) + AS(uint, tie_breaker)) & mask;
    return (x >> n) + AS(int, ((AS(uint, x) & mask) + nudge) >> AS(uint, n));
}

INLINE VEC(int) rounding_shift(VEC(int) x, VEC(int) n) {  // ties away from zero
    return shift_to_nearest(x, n, x >> 31);
}

INLINE VEC(int) rounding_shift_up(VEC(int) x, VEC(int) n) {  // ties toward plus infinity
    return shift_to_nearest(x, n, SPLAT(int, 0));
}

// A multiplier's signed shift, split into the part that goes left and the part that goes right.
INLINE VEC(int) left_part(VEC(int) shift) { return AT_LEAST(-shift, SPLAT(int, 0)); }
INLINE VEC(int) right_part(VEC(int) shift) { return AT_LEAST(shift, SPLAT(int, 0)); }

// x * multiplier * 2^(-31 - right) under the rules "double" and "double_up".
//
// All at once. Each of the two roundings adds a half and shifts right. Two shifts that round down
// are the same as one, so both halves can be added first, in 64 bits. For right >= 1:
//
//   single     (x * multiplier + (HIGH_MUL_HALF << right))                  >> (31 + right)
//   double_up  (x * multiplier + (HIGH_MUL_HALF << right) + HIGH_MUL_HALF)  >> (31 + right)
//   double     the same, less HIGH_MUL_ONE if x < 0: that sends a tie down, and so away from zero
//
// The vendors' quicker forms all rest on this.
#ifndef scale_double
INLINE VEC(int) scale_double(VEC(int) x, VEC(int) multiplier, VEC(int) right) {
    return rounding_shift(doubling_high_mul(x, multiplier), right);
}
#endif
#ifndef scale_double_up
INLINE VEC(int) scale_double_up(VEC(int) x, VEC(int) multiplier, VEC(int) right) {
    return rounding_shift_up(doubling_high_mul(x, multiplier), right);
}
#endif

// The same under "single", for -30 <= shift <= 31. The product is below 2^62 and the half at most
// 2^61, so their sum fits.
#ifndef scale_single
INLINE VEC(int) scale_single(VEC(int) x, VEC(int) multiplier, VEC(int) shift) {
    const VEC(long) total = CONVERT(long, shift + 31);
    const VEC(long) product = CONVERT(long, x) * CONVERT(long, multiplier);
    return wrap((product + (SPLAT(long, 1) << (total - 1))) >> total);
}
#endif
