// Quantizes float32 rows [m][k] block by block, into the layout that blocks.h describes.
// Equals BlockProduct.quantize_rows in lowpcl/presets/block_rules.py.
//
// A work-item takes one block of one row. Whatever lies past m or k counts as zeros, and is not
// read. A block that holds a NaN or an infinity gets the scale NaN, which reaches the whole row.
//
//   ROWS  rows in a tile
//   EVEN  1 for the rule "even", and 0 for "away_float16"
//   VECTOR_SIZE 8
#include "blocks.h"
#include "floats.h"
#include "leftovers.h"

#if ROWS < 1 || !defined(EVEN)
#error "build with -DROWS=<rows in a tile> and -DEVEN=<0 or 1>"
#endif

#ifdef QUANTIZE_ROWS
#define PIECES (BLOCK / 8)
#define NEGLIGIBLE 0x1p-40f
#define SIZE_BITS 0x7FFFFFFF
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

INLINE float quotient(float a, float b) { return divide(SPLAT(float, a), SPLAT(float, b)).s0; }

INLINE float through_float16(float value) {
    ushort bits;
    vstore_half_rte(value, 0, (__private half *)&bits);
    return vload_half(0, (__private const half *)&bits);
}

// Sizes compare as their bits do, and there a NaN is larger than any number.
INLINE float largest_size(const float8 *pieces) {
    int8 eight = 0;
    ALWAYS_UNROLL for (int i = 0; i < PIECES; i++) {
        const int8 sizes = as_int8(pieces[i]) & SIZE_BITS;
        eight = LARGER(eight, sizes);
    }
    const int4 four = LARGER(eight.lo, eight.hi);
    const int2 two = LARGER(four.lo, four.hi);
    return as_float(LARGER(two.lo, two.hi));
}

KERNEL quantize_rows(__global uint2 *x, __global RowBlock *x_blocks, __global const float *reals,
                     long m, long k) {
    const long index = get_global_id(0);
    long tile = index / ROWS;
    const long start = take_digit(&tile, cdiv(k, BLOCK)) * BLOCK;
    if (tile * ROWS >= m) return;
    const long row = tile * ROWS + index % ROWS;

    float8 pieces[PIECES];
    __global const float *const block = reals + row * k + start;
    if (row < m && start + BLOCK <= k && (!ON_GPU || ALL_ALIGNED(float8, block, 0))) {
        ALWAYS_UNROLL for (int i = 0; i < PIECES; i++)
            pieces[i] = LOAD(float, block + 8 * i, WHOLE);
    } else {
        UNROLL for (int i = 0; i < PIECES; i++) {
            const int count = row < m ? real_elements(start + 8 * i, 8, k) : 0;
            pieces[i] = LOAD(float, block + 8 * i, count);
        }
    }

    const float largest = largest_size(pieces);
    const bool is_usable = largest >= NEGLIGIBLE && largest <= FLT_MAX;
    const float scale = quotient(largest, 127);
    const float inverse = EVEN ? quotient(127, largest) : quotient(1, scale);

    int8 sums = 0;
    uint words[BLOCK / 4];
    ALWAYS_UNROLL for (int i = 0; i < PIECES; i++) {
        const float8 steps = is_usable ? pieces[i] * inverse : SPLAT(float, 0);
        const int8 q = EVEN ? nearest_even(steps) : nearest_away(steps);
        const uint2 bytes = as_uint2(CONVERT(char, q));
        words[2 * i] = bytes.lo;
        words[2 * i + 1] = bytes.hi;
        sums += q;
    }
    ALWAYS_UNROLL for (int step = 0; step < STEPS; step++)
        x[index * STEPS + step] = (uint2)(words[step], words[step + STEPS]);

    const int4 four = sums.lo + sums.hi;
    x_blocks[index].sum = four.x + four.y + four.z + four.w;
    if (is_usable) x_blocks[index].scale = EVEN ? scale : through_float16(scale);
    else x_blocks[index].scale = largest < NEGLIGIBLE ? 0 : THE_NAN;
}
#endif
