// What the products with weights in blocks share. Each equals BlockProduct in
// lowpcl/presets/block_rules.py:
//
//   y = 0
//   for each block, in order:
//       sum = the sum of x[k] * (w[k] - zero_point) over the block, in integers
//       y  += (sum * w_scale) * x_scale,  or  sum * (w_scale * x_scale)
//   y = clamp(y + bias)
//
// |sum| <= 256 * 127 * 255 < 2^24, so it is exact as an int and as a float. Only the order of the
// blocks could change a bit. So no kernel divides K among work-items: one adds up all of a result.
//
// A block of w is WORDS_A_BLOCK words. At four bits, a word has four weights of the block's first half in
// the low nibbles of its bytes, and the four that lie half a block later in the high nibbles:
//
//   byte         3       2       1       0
//   word 0    19 | 3  18 | 2  17 | 1  16 | 0        weights of a block of 32, as high | low
//   word 1    23 | 7  22 | 6  21 | 5  20 | 4
//
// A step multiplies eight such weights: four `low` ones, and four `high` ones.
//
// pack_panels puts the words of PANEL columns side by side, and quantize_rows those of ROWS rows.
// Both fill what is missing with zeros, so only bias and y have edges.
//
//   w                        [n / PANEL][blocks][WORDS_A_BLOCK][PANEL]
//   w_scales, w_zero_points  [n / PANEL][blocks][PANEL]
//   x                        [m / ROWS][blocks][ROWS][STEPS], each a step's low and high words
//   x_blocks                 [m / ROWS][blocks][ROWS]
//
//   BLOCK        weights in a block: a multiple of 16, up to 256
//   ROWS         rows in a tile of x
// and for all but quantize_rows:
//   BITS         4 or 8
//   HALF_SCALES  1 if w_scales are float16, and 0 if they are float32
//   ZERO_POINTS  1 if there are w_zero_points; they are added to `offset`, which all blocks share
// and for the products:
//   SCALES_FIRST  1 for sum * (w_scale * x_scale), or else 0
#include "vectors.h"

#if BLOCK < 16 || BLOCK > 256 || BLOCK % 16
#error "build with -DBLOCK=<a multiple of 16, up to 256>"
#endif

#define PANEL 16
#define STEPS (BLOCK / 8)
#define WORDS_A_BLOCK (BLOCK * BITS / 32)
#define NIBBLES 0x0F0F0F0Fu

#if HALF_SCALES
typedef half Scale;
#define READ_SCALE(p) vload_half(0, p)
#else
typedef float Scale;
#define READ_SCALE(p) (*(p))
#endif

typedef struct {
    float scale;
    int sum;  // of the block's integers, with which a product takes off w's zero point
} __attribute__((aligned(8))) RowBlock;

#define BLOCK_PRODUCT_PARAMETERS                                                    \
    __global float *y, __global const uint2 *x, __global const RowBlock *x_blocks,  \
    __global const uint *w, __global const Scale *w_scales,                         \
    __global const char *w_zero_points, long offset, __global const float *bias,    \
    long m, long n, long blocks, float lowest, float highest

// For floats, and for vectors of them. Each multiplication rounds.
#define SCALED(sum, w_scale, x_scale) \
    (SCALES_FIRST ? (sum) * ((w_scale) * (x_scale)) : ((sum) * (w_scale)) * (x_scale))

#define THE_NAN as_float(0x7FC00000)  // processors differ in a NaN's other bits

INLINE float finish(float total, __global const float *bias, long column, float lowest,
                    float highest) {
    if (bias) total += bias[column];
    if (total != total) return THE_NAN;
    if (total < lowest) return lowest;
    return total > highest ? highest : total;
}
