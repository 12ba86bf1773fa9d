// The product with weights in blocks, for any device. blocks.h has the formula and the layouts.
//
// A work-item computes one result. Its neighbours take the next columns, whose words lie beside
// its own.
//
//   ROWS 1, VECTOR_SIZE 4
#include "product.h"

#if ROWS != 1
#error "build with -DROWS=1"
#endif

#ifdef BLOCKS_PORTABLE
INLINE int dot_bytes(uint a, uint b) {
    const int4 products = CONVERT(int, as_char4(a)) * CONVERT(int, as_char4(b));
    return products.x + products.y + products.z + products.w;
}

KERNEL blocks_portable(BLOCK_PRODUCT_PARAMETERS) {
    long row = get_global_id(0);
    const long column = take_digit(&row, n);
    if (row >= m) return;
    const long panel = column / PANEL;
    const long place = column % PANEL;

    float total = 0;
    for (long b = 0; b < blocks; b++) {
        const long w_block = panel * blocks + b;
        const long x_block = row * blocks + b;
        __global const uint *words = w + w_block * WORDS_A_BLOCK * PANEL + place;

        int sum = 0;
        for (int step = 0; step < STEPS; step++) {
            const uint word = words[step * PANEL];
            const uint low = BITS == 4 ? word & NIBBLES : word;
            const uint high = BITS == 4 ? (word >> 4) & NIBBLES : words[(step + STEPS) * PANEL];
            const uint2 terms = x[x_block * STEPS + step];
            sum += dot_bytes(low, terms.lo) + dot_bytes(high, terms.hi);
        }

        int zero = offset;
        if (ZERO_POINTS) zero += w_zero_points[w_block * PANEL + place];
        sum -= zero * x_blocks[x_block].sum;

        const float w_scale = READ_SCALE(w_scales + w_block * PANEL + place);
        total += SCALED((float)sum, w_scale, x_blocks[x_block].scale);
    }
    y[row * n + column] = finish(total, bias, column, limits);
}
#endif
