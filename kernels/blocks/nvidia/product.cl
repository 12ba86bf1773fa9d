// The product with weights in blocks on NVIDIA's tensor cores. blocks.h has the formula and layouts.
//
// A warp computes ROWS x PANEL results, straight from global memory. One mma.sync multiplies 32
// weights of each of the panel's 16 columns by 8 rows of x, so a block of 32 is one instruction,
// whose integer sums are then scaled. A lane, with quad = lane / 4 and member = lane % 4,
//
//   gives  step `member` of columns 2 * quad and 2 * quad + 1, and of row `quad`
//   gets   the sums of those two columns, for rows 2 * member and 2 * member + 1
//
// With few rows only the speed of reading w counts, and there is just one warp for each panel. So
// a warp loads a BATCH of blocks before it uses the first, and has L2 fetch those far AHEAD.
//
//   ROWS   8 or 16
//   BLOCK  a multiple of 32
//   LOCAL_SIZE  a multiple of 32;  VECTOR_SIZE 2
#include "blocks/product.h"

#if !defined(NVIDIA) || ROWS != 8 && ROWS != 16 || BLOCK % 32
#error "this kernel needs -DNVIDIA, -DROWS=<8 or 16> and -DBLOCK=<a multiple of 32>"
#endif

#ifdef BLOCKS_NVIDIA
#define WARP_SIZE 32
#define WARPS (LOCAL_SIZE / WARP_SIZE)
#define EIGHTS (ROWS / 8)
#define SLICES (BLOCK / 32)  // instructions for each block
#define CACHE_LINE 128
#define BLOCK_BYTES (WORDS_A_BLOCK * PANEL * 4)
#ifndef BATCH
#define BATCH (SLICES > 4 ? 1 : 8 / SLICES)
#endif
#ifndef AHEAD
#define AHEAD (2 * BATCH)
#endif
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

// Where a lane reads its part of block 0.
typedef struct {
    __global const uint *w;
    __global const Scale *w_scales;
    __global const char *w_zero_points;
    __global const uint2 *x;
    __global const RowBlock *x_blocks;
} Sources;

// A lane's part of one block. The pairs are its two columns.
typedef struct {
    uint2 words[SLICES][BITS / 4];
    float2 scales;
    int2 zeros;
} Weights;

// Read only once, and so kept out of L1, where x should stay.
INLINE uint2 stream_pair(__global const void *p) {
    uint first, second;
    __asm__ volatile("ld.global.nc.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
                     : "=r"(first), "=r"(second) : "l"(p));
    return (uint2)(first, second);
}

INLINE float2 read_scales(__global const Scale *p) {
#if HALF_SCALES
    float first, second;
    __asm__("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
            : "=f"(first), "=f"(second) : "r"(*(__global const uint *)p));
    return (float2)(first, second);
#else
    return as_float2(stream_pair(p));
#endif
}

INLINE void mma(int sums[4], uint2 low, uint2 high, uint2 terms) {
    __asm__("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(low.x), "r"(low.y), "r"(high.x), "r"(high.y), "r"(terms.x), "r"(terms.y));
}

INLINE Weights read_weights(const Sources *from, int b, int offset) {
    Weights part;
    EACH(slice, SLICES) EACH(side, BITS / 4) {
        const int word = b * WORDS_A_BLOCK + side * STEPS + slice * 4;
        part.words[slice][side] = stream_pair(from->w + word * PANEL);
    }
    part.scales = read_scales(from->w_scales + b * PANEL);
    part.zeros = offset;
    if (ZERO_POINTS) part.zeros += convert_int2(vload2(0, from->w_zero_points + b * PANEL));
    return part;
}

// Sums and totals are in mma's order: two rows of the first column, and then of the second.
INLINE void add_block(float totals[EIGHTS][4], const Weights *part, const Sources *from, int b) {
    EACH(eight, EIGHTS) {
        const int first_row = b * ROWS + 8 * eight;
        const uint4 two_rows = *(__global const uint4 *)(from->x_blocks + first_row);
        const float2 x_scales = as_float2(two_rows.even);
        const int2 x_sums = as_int2(two_rows.odd);

        int sums[4];
        EACH(i, 4) {
            const int zero = i < 2 ? part->zeros.x : part->zeros.y;
            sums[i] = -zero * (i % 2 ? x_sums.y : x_sums.x);
        }
        EACH(slice, SLICES) {
            const uint2 *const words = part->words[slice];
            const uint2 low = BITS == 4 ? words[0] & NIBBLES : words[0];
            const uint2 high = BITS == 4 ? (words[0] >> 4) & NIBBLES : words[BITS / 8];
            mma(sums, low, high, from->x[first_row * STEPS + slice * 4]);
        }
        EACH(i, 4) {
            const float w_scale = i < 2 ? part->scales.x : part->scales.y;
            totals[eight][i] += SCALED((float)sums[i], w_scale, i % 2 ? x_scales.y : x_scales.x);
        }
    }
}

// The lanes ask for a line each.
INLINE void prefetch_lines(__global const void *start, int bytes, int lane) {
    EACH(round, (bytes + WARP_SIZE * CACHE_LINE - 1) / (WARP_SIZE * CACHE_LINE)) {
        const int at = (round * WARP_SIZE + lane) * CACHE_LINE;
        if (at < bytes)
            __asm__ volatile("prefetch.global.L2 [%0];" ::"l"((__global const char *)start + at));
    }
}

KERNEL blocks_nvidia(BLOCK_PRODUCT_PARAMETERS) {
    // The warps of a group share a tile of x, and groups that follow each other share panels.
    long group = get_group_id(0);
    const long tile = take_digit(&group, cdiv(m, ROWS));
    const long panel = group * WARPS + get_local_id(0) / WARP_SIZE;
    if (panel * PANEL >= n) return;
    const int lane = get_local_id(0) % WARP_SIZE;
    const int quad = lane / 4;
    const int member = lane % 4;

    const long w_start = panel * blocks * PANEL;
    const long x_start = tile * blocks * ROWS;
    w += w_start * WORDS_A_BLOCK;
    w_scales += w_start;
    const Sources from = {
        .w = w + member * PANEL + 2 * quad,
        .w_scales = w_scales + 2 * quad,
        .w_zero_points = w_zero_points + w_start + 2 * quad,
        .x = x + (x_start + quad) * STEPS + member,
        .x_blocks = x_blocks + x_start + 2 * member,
    };

    float totals[EIGHTS][4] = {{0}};
    int b = 0;
    for (; b + BATCH <= (int)blocks; b += BATCH) {
        Weights parts[BATCH];
        EACH(i, BATCH) parts[i] = read_weights(&from, b + i, offset);
        if (AHEAD && b + AHEAD + BATCH <= (int)blocks) {
            prefetch_lines(w + (b + AHEAD) * WORDS_A_BLOCK * PANEL, BATCH * BLOCK_BYTES, lane);
            prefetch_lines(w_scales + (b + AHEAD) * PANEL, BATCH * PANEL * sizeof(Scale), lane);
        }
        EACH(i, BATCH) add_block(totals, &parts[i], &from, b + i);
    }
    for (; b < (int)blocks; b++) {
        const Weights part = read_weights(&from, b, offset);
        add_block(totals, &part, &from, b);
    }

    EACH(eight, EIGHTS) EACH(i, 4) {
        const long row = tile * ROWS + 8 * eight + 2 * member + i % 2;
        const long column = panel * PANEL + 2 * quad + i / 2;
        if (row < m && column < n)
            y[row * n + column] = finish(totals[eight][i], bias, column, lowest, highest);
    }
}
#endif
