// The arguments and the float steps that all products with weights in blocks share.
//
//   ROWS          rows in a tile of x
//   SCALES_FIRST  1 for sum * (w_scale * x_scale), and 0 for (sum * w_scale) * x_scale
#include "weights.h"

#if ROWS < 1 || !defined(SCALES_FIRST)
#error "build with -DROWS=<rows in a tile> and -DSCALES_FIRST=<0 or 1>"
#endif

typedef struct {
    float lowest, highest;  // of the activation, and otherwise infinite
} Limits;

#define BLOCK_PRODUCT_PARAMETERS                                                    \
    __global float *y, __global const uint2 *x, __global const RowBlock *x_blocks,  \
    __global const uint *w, __global const Scale *w_scales,                         \
    __global const char *w_zero_points, long offset, __global const float *bias,    \
    long m, long n, long blocks, Limits limits

// For floats, and for vectors of them. Each multiplication rounds.
#define SCALED(sum, w_scale, x_scale) \
    (SCALES_FIRST ? (sum) * ((w_scale) * (x_scale)) : ((sum) * (w_scale)) * (x_scale))

INLINE float finish(float total, __global const float *bias, long column, Limits limits) {
    if (bias) total += bias[column];
    if (total != total) return THE_NAN;
    if (total < limits.lowest) return limits.lowest;
    return total > limits.highest ? limits.highest : total;
}
