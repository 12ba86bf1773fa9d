// Element-wise operators. Each float32 step is rounded once, in the order in which the function
// of lowpcl.reference that has the kernel's name, or is named beside it, takes them.
//
//   A_TYPE, B_TYPE, C_TYPE  the inputs' types, in order
//   Y_TYPE                  uchar, char or short
#include "elementwise.h"

#if !defined(A_TYPE) || !defined(Y_TYPE) || defined(NORMALIZE_PLANAR_YUV) && !defined(C_TYPE) || \
    (defined(PRELU) || defined(MULTIPLY) || defined(FUSED_ADD) || defined(C_TYPE)) && !defined(B_TYPE)
#error "build with -DY_TYPE, and -DA_TYPE, -DB_TYPE and -DC_TYPE for as many inputs as there are"
#endif

// The result's parameters and bounds.
typedef struct {
    float scale;
    int zero_point, low, high;
} To;

#define FINISH(whole) PUT(Y_TYPE, y, CONVERT(Y_TYPE, bound_int(whole, to.low, to.high)))
#define FLOAT(type, name) CONVERT(float, GET(type, name))

// Infinity times 0, and the like, count as 0.
INLINE VEC(float) number(VEC(float) x) { return x == x ? x : SPLAT(float, 0); }
INLINE VEC(float) steps(VEC(float) real, To to) { return number(divide(real, SPLAT(float, to.scale))); }
INLINE VEC(int) encode(VEC(float) real, To to) {
    return nearest_even(limited(steps(real, to) + (float)to.zero_point));
}

#if defined(ACTIVATION)  // the table has one entry for each value of A_TYPE, from the lowest up
KERNEL activation(OUTPUT(Y_TYPE, y), INPUT(A_TYPE, a), __global const Y_TYPE *table, To to) {
    LOCATE;
    int lanes[VECTOR_SIZE];
    VSTORE(CONVERT(int, GET(A_TYPE, a)) - LOWEST(A_TYPE), lanes);
    UNROLL for (int i = 0; i < VECTOR_SIZE; i++) lanes[i] = table[lanes[i]];
    FINISH(VLOAD(lanes));
}

#elif defined(PRELU)
KERNEL prelu(OUTPUT(Y_TYPE, y), QUANTIZED(A_TYPE, a), QUANTIZED(B_TYPE, slope), To to) {
    LOCATE;
    const VEC(float) x = REAL(A_TYPE, a);
    FINISH(encode(x > 0.0f ? x : REAL(B_TYPE, slope) * x, to));
}

#elif defined(MULTIPLY)
KERNEL multiply(OUTPUT(Y_TYPE, y), QUANTIZED(A_TYPE, a), QUANTIZED(B_TYPE, b),
                float factor, To to) {
    LOCATE;
    FINISH(encode(REAL(A_TYPE, a) * REAL(B_TYPE, b) * factor, to));
}

#elif defined(NORMALIZE_PLANAR_YUV)
KERNEL normalize_planar_yuv(OUTPUT(Y_TYPE, y), QUANTIZED(A_TYPE, a), QUANTIZED(B_TYPE, mean),
                            QUANTIZED(C_TYPE, std), To to) {
    LOCATE;
    const VEC(float) real = divide(REAL(A_TYPE, a) - REAL(B_TYPE, mean), REAL(C_TYPE, std));
    FINISH(nearest_away(limited(steps(real, to))) + to.zero_point);
}

#elif defined(FUSED_ADD)  // add, as ONNX Runtime does it
KERNEL fused_add(OUTPUT(Y_TYPE, y), INPUT(A_TYPE, a), INPUT(B_TYPE, b),
                 float a_ratio, float b_ratio, float offset, To to) {
    LOCATE;
    const VEC(float) inner = fma(FLOAT(B_TYPE, b), SPLAT(float, b_ratio), SPLAT(float, offset));
    FINISH(nearest_even(limited(fma(FLOAT(A_TYPE, a), SPLAT(float, a_ratio), inner))));
}

#elif defined(AFFINE)  // the end of mean, as XNNPACK does it
KERNEL affine(OUTPUT(Y_TYPE, y), INPUT(A_TYPE, a), float ratio, float offset, To to) {
    LOCATE;
    FINISH(nearest_even(limited(FLOAT(A_TYPE, a) * ratio + offset)));
}

#elif defined(DEQUANTIZE_AFFINE)  // to_real. Y_TYPE is float, and `to` holds the input's parameters.
KERNEL dequantize_affine(OUTPUT(Y_TYPE, y), INPUT(A_TYPE, a), To to) {
    LOCATE;
    PUT(float, y, FLOAT(A_TYPE, a) * to.scale - (float)to.zero_point * to.scale);
}

// A model's QUANTIZE of float32 values, under each of its roundings.
#elif defined(QUANTIZE_EVEN)
KERNEL quantize_even(OUTPUT(Y_TYPE, y), INPUT(float, a), To to) {
    LOCATE;
    FINISH(nearest_even(limited(steps(GET(float, a), to))) + to.zero_point);
}

#elif defined(QUANTIZE_AWAY)
KERNEL quantize_away(OUTPUT(Y_TYPE, y), INPUT(float, a), To to) {
    LOCATE;
    FINISH(nearest_away(limited(steps(GET(float, a), to))) + to.zero_point);
}

#elif defined(QUANTIZE_RECIPROCAL)
KERNEL quantize_reciprocal(OUTPUT(Y_TYPE, y), INPUT(float, a), To to) {
    LOCATE;
    FINISH(nearest_even(limited(number(GET(float, a) * steps(SPLAT(float, 1), to)))) + to.zero_point);
}

// A float64 quotient of two floats is a tie only if the true one is. The float32 quotient can also
// be rounded up onto a tie; the sign of the remainder, which fma gives exactly, shows that.
#elif defined(QUANTIZE_FLOAT64)
KERNEL quantize_float64(OUTPUT(Y_TYPE, y), INPUT(float, a), To to) {
    LOCATE;
    const VEC(float) x = GET(float, a), size = fabs(x);
    const VEC(int) whole = nearest_away(limited(steps(size, to)));
    const VEC(float) rest = fma(0.5f - CONVERT(float, whole), SPLAT(float, to.scale), size);
    const VEC(int) nearest = rest < 0.0f ? whole - 1 : whole;
    FINISH((x < 0.0f ? -nearest : nearest) + to.zero_point);
}
#endif
