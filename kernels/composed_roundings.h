// The rarer roundings, put together from a product and a last way, as in lowpcl/core/rounding.py.
//
//   PRODUCT   how the accumulator meets the multiplier: one of the BY_ names below
//   LAST_WAY  how the last step rounds: one of the WAY_ names below
//
// stages.h includes this, and has quicker code of its own for the usual roundings.
#define BY_DOUBLE 1
#define BY_DOUBLE_FLOOR 2
#define BY_DOUBLE_LATE 3
#define BY_SINGLE 4
#define BY_SHIFT_FIRST 5
#define BY_FLOAT32 6
#define BY_FLOAT64 7
#define BY_ACL 8
#define BY_REAL_BIAS 9

#define WAY_EVEN 1
#define WAY_AWAY 2
#define WAY_UP 3
#define WAY_DOWN 4
#define WAY_ZERO 5
#define WAY_CUT_DOWN 6
#define WAY_CUT_TO_ZERO 7

#if !(PRODUCT >= BY_DOUBLE && PRODUCT <= BY_REAL_BIAS && LAST_WAY >= WAY_EVEN)
#error "build with -DPRODUCT=<a BY_ name> and -DLAST_WAY=<a WAY_ name>"
#endif

#if PRODUCT < BY_FLOAT32
// x / 2^n. A shift rounds down, so each way adds a nudge before it. |x| < 2^62, so the sum fits.
INLINE VEC(long) shift_right(VEC(long) x, VEC(long) n, const int way) {
    const VEC(long) fraction_mask = (SPLAT(long, 1) << n) - 1;
    const VEC(long) one_half = (fraction_mask + 1) >> 1;
    const VEC(long) sign = x >> 63;  // -1 if x is negative, and else 0
    VEC(long) nudge = SPLAT(long, 0);
    if (way == WAY_EVEN) nudge = one_half - 1 + ((x >> n) & 1);
    if (way == WAY_AWAY) nudge = one_half + sign;
    if (way == WAY_UP) nudge = one_half;
    if (way == WAY_DOWN) nudge = one_half - 1;
    if (way == WAY_ZERO) nudge = one_half - 1 - sign;
    if (way == WAY_CUT_TO_ZERO) nudge = sign;
    return (x + (nudge & fraction_mask)) >> n;
}

INLINE VEC(int) composed_stage(VEC(int) acc, Scale scale, Output output) {
    const VEC(long) m = CONVERT(long, scale.multiplier);
    const VEC(long) right = CONVERT(long, right_part(scale.shift));
    const VEC(int) left = left_part(scale.shift);
    VEC(long) y;
#if PRODUCT == BY_SINGLE
    y = shift_right(CONVERT(long, acc) * m, CONVERT(long, scale.shift + 31), LAST_WAY);
#elif PRODUCT == BY_SHIFT_FIRST
    const VEC(long) rounded_m = shift_right(m, SPLAT(long, 16), WAY_UP);
    const VEC(long) short_m = bound_long(rounded_m, 0, SHRT_MAX);
    y = shift_right(CONVERT(long, saturating_shift_left(acc, left)), right, WAY_UP);
    y = shift_right(bound_long(y, SHRT_MIN, SHRT_MAX) * short_m, SPLAT(long, 15), LAST_WAY);
#elif PRODUCT == BY_DOUBLE_LATE
    y = shift_right(CONVERT(long, acc) * m, SPLAT(long, 31), WAY_UP);
    y = shift_right(CONVERT(long, wrapping_shift_left(wrap(y), left)), right, LAST_WAY);
#else
    const int first_way = PRODUCT == BY_DOUBLE_FLOOR ? WAY_CUT_DOWN : WAY_UP;
    y = shift_right(CONVERT(long, wrapping_shift_left(acc, left)) * m, SPLAT(long, 31), first_way);
    y = shift_right(y, right, LAST_WAY);
#endif
    return bound_int(wrap(y + (long)output.offset), output.min, output.max);
}

#else
#if PRODUCT == BY_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
#else
#define REAL float
#endif

INLINE VEC(REAL) to_whole(VEC(REAL) x) {
    if (LAST_WAY == WAY_EVEN) return rint(x);
    if (LAST_WAY == WAY_CUT_DOWN) return floor(x);
    const VEC(REAL) inward = trunc(x), outward = round(x);
    if (LAST_WAY == WAY_CUT_TO_ZERO) return inward;
    VEC(REAL) at_a_tie = outward;
    if (LAST_WAY == WAY_UP) at_a_tie = ceil(x);
    if (LAST_WAY == WAY_DOWN) at_a_tie = floor(x);
    if (LAST_WAY == WAY_ZERO) at_a_tie = inward;
    return fabs(x - inward) == (REAL)0.5f ? at_a_tie : outward;
}

INLINE VEC(int) composed_stage(VEC(int) acc, Scale scale, Output output) {
#if PRODUCT == BY_FLOAT64
    VEC(REAL) y = CONVERT(double, acc) * FLOAT64_MULTIPLIER(scale);
#else
    VEC(REAL) y = CONVERT(float, acc) * AS(float, scale.multiplier);
#endif
#if PRODUCT == BY_REAL_BIAS
    y = (y + AS(float, scale.shift)) * output.after;
#elif PRODUCT == BY_ACL
    y += (float)output.offset;
#endif
    return SATURATE(REAL, to_whole(y), PRODUCT == BY_ACL ? 0 : output.offset, output);
}
#endif
