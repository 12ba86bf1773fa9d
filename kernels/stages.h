// Output stages: from an int32 accumulator to a stored integer. Equals lowpcl.reference.requantize.
//
//   OUT_TYPE  uchar, char, short or int
//   ROUNDING  NO_STAGE, or a rule: DOUBLE, DOUBLE_SATURATING, DOUBLE_UP, SINGLE (FixedPoint);
//             FLOAT32, ACL, FLOAT64 (FloatScale); FLOOR, NEAREST (IntegerScale);
//             BIAS_FIRST, BIAS_LAST, REAL_RESULT, REAL_ROWS_FIRST (FloatBias; the last two give
//             the bits of a float as an int); or COMPOSED, for which see composed_roundings.h
//   HOLD      optional: HOLD_WRAP or HOLD_SATURATE, for an accumulator of fewer than 32 bits
#include "floats.h"
#include "leftovers.h"

#define NO_STAGE 1
#define DOUBLE 2
#define DOUBLE_SATURATING 3
#define DOUBLE_UP 4
#define SINGLE 5
#define FLOAT32 6
#define ACL 7
#define FLOAT64 8
#define FLOOR 9
#define NEAREST 10
#define BIAS_FIRST 11
#define BIAS_LAST 12
#define COMPOSED 13
#define REAL_RESULT 14
#define REAL_ROWS_FIRST 15
#define GIVES_REALS (ROUNDING >= REAL_RESULT)

#define HOLD_ALL 0
#define HOLD_WRAP 1
#define HOLD_SATURATE 2
#ifndef HOLD
#define HOLD HOLD_ALL
#endif

#ifndef OUT_TYPE
#error "build with -DOUT_TYPE=<uchar, char, short or int>"
#endif
#if !(ROUNDING >= NO_STAGE && ROUNDING <= REAL_ROWS_FIRST)
#error "build with -DROUNDING=<NO_STAGE, or a rounding rule in upper case>"
#endif
#if ROUNDING == FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// The scale of each column is two words. A float32 multiplier is the bits of `multiplier`; a
// float64 one has its low half there and its high half in `shift`. A float bias is in `shift` too.
typedef struct {
    VEC(int) multiplier, shift;
} Scale;
#define WORD_AS_LONG(word) CONVERT(ulong, AS(uint, word))
#define FLOAT64_MULTIPLIER(scale) \
    AS(double, (WORD_AS_LONG((scale).shift) << 32) | WORD_AS_LONG((scale).multiplier))

typedef struct {
    int offset;    // the zero point, or IntegerScale's offset
    int min, max;  // within OUT_TYPE
    int spare_bits;  // 32 less the accumulator's width
    float before, after;  // FloatBias only
} Output;

// Adds a zero point to whole numbers. Past 2^33 the sum saturates anyway, and long holds the rest.
#define SATURATE(type, whole, zero_point, output)                                          \
    CONVERT(int, bound_long(CONVERT(long, clamp(whole, (type)-0x1p33f, (type)0x1p33f)) +   \
                            (long)(zero_point), (output).min, (output).max))

#if ROUNDING == COMPOSED
#include "composed_roundings.h"
#endif

INLINE VEC(int) held(VEC(int) acc, int spare_bits) {
    if (HOLD == HOLD_WRAP) return wrapping_shift_left(acc, SPLAT(int, spare_bits)) >> spare_bits;
    if (HOLD == HOLD_SATURATE) return bound_int(acc, INT_MIN >> spare_bits, INT_MAX >> spare_bits);
    return acc;
}

// Rounding keeps order, and up to 16 bits the bounds are exact floats. So a narrow output may be
// clamped first, which keeps it in the range of the quick conversions.
INLINE VEC(int) even_then_zero_point(VEC(float) y, Output output) {
    const int zero_point = output.offset;
    y = bound_float(y, output.min - zero_point, output.max - zero_point);
    return nearest_even(y) + zero_point;
}

INLINE VEC(int) apply_stage(VEC(int) acc, Scale scale, Output output) {
    const VEC(int) m = scale.multiplier, shift = scale.shift;
    acc = held(acc, output.spare_bits);

#if ROUNDING == NO_STAGE
    return acc;
#elif ROUNDING == COMPOSED
    return composed_stage(acc, scale, output);

#elif ROUNDING == FLOAT32
    const VEC(float) y = CONVERT(float, acc) * AS(float, m);
    if (sizeof(OUT_TYPE) == 4) return SATURATE(float, rint(y), output.offset, output);
    return even_then_zero_point(y, output);
#elif ROUNDING == ACL
    const VEC(float) y = CONVERT(float, acc) * AS(float, m) + (float)output.offset;
    if (sizeof(OUT_TYPE) == 4) return SATURATE(float, round(y), 0, output);
    return nearest_away(bound_float(y, output.min, output.max));
#elif ROUNDING == FLOAT64
    const VEC(double) y = CONVERT(double, acc) * FLOAT64_MULTIPLIER(scale);
    return SATURATE(double, round(y), output.offset, output);
#elif ROUNDING == BIAS_FIRST
    const VEC(float) sum = fma(AS(float, shift), SPLAT(float, output.before), CONVERT(float, acc));
    return even_then_zero_point(sum * AS(float, m), output);
#elif ROUNDING == BIAS_LAST
    const VEC(float) real = CONVERT(float, acc) * output.before * AS(float, m) + AS(float, shift);
    const VEC(float) y = real * output.after + (float)output.offset;
    return nearest_even(bound_float(y, output.min, output.max));
#elif ROUNDING == REAL_RESULT
    return AS(int, CONVERT(float, acc) * AS(float, m) * output.before + AS(float, shift));
#elif ROUNDING == REAL_ROWS_FIRST
    return AS(int, CONVERT(float, acc) * output.before * AS(float, m) + AS(float, shift));

#elif ROUNDING == FLOOR || ROUNDING == NEAREST
    const VEC(int) product = wrapping_mul(wrapping_add(acc, SPLAT(int, output.offset)), m);
    const VEC(int) y = ROUNDING == FLOOR ? product >> shift : rounding_shift(product, shift);
    return bound_int(y, output.min, output.max);

#else
    const VEC(int) left = left_part(shift), right = right_part(shift);
#if ROUNDING == DOUBLE
    const VEC(int) y = scale_double(wrapping_shift_left(acc, left), m, right);
#elif ROUNDING == DOUBLE_SATURATING
    const VEC(int) y = scale_double(saturating_shift_left(acc, left), m, right);
#elif ROUNDING == DOUBLE_UP
    const VEC(int) y = scale_double_up(wrapping_shift_left(acc, left), m, right);
#else
    const VEC(int) y = scale_single(acc, m, shift);
#endif
    return bound_int(wrapping_add(y, SPLAT(int, output.offset)), output.min, output.max);
#endif
}
