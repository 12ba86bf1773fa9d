// The formula and the layouts of the products with weights in blocks. Each equals BlockProduct
// in lowpcl/presets/block_rules.py:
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
// At four bits, a word of w has four weights of its block's first half in the low nibbles of its
// bytes, and the four that lie half a block later in the high nibbles:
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
//   BLOCK  weights in a block: a multiple of 16, up to 256
#include "vectors.h"

#if BLOCK < 16 || BLOCK > 256 || BLOCK % 16
#error "build with -DBLOCK=<a multiple of 16, up to 256>"
#endif

#define PANEL 16
#define STEPS (BLOCK / 8)
#define THE_NAN as_float(0x7FC00000)  // processors differ in a NaN's other bits

typedef struct {
    float scale;
    int sum;  // of the block's integers, with which a product takes off w's zero point
} __attribute__((aligned(8))) RowBlock;
