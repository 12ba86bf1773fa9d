// The product with weights in blocks on NVIDIA's tensor cores. blocks.h has formula and layouts.
//
// A warp computes ROWS x PANEL results. One mma.sync multiplies 32 weights of each of the panel's
// 16 columns by 8 rows of x. So a block of 32 is one instruction, whose integer sums are then
// scaled. A lane, with quad = lane / 4 and member = lane % 4,
//
//   gives  step `member` of columns 2 * quad and 2 * quad + 1, and of row `quad`
//   gets   the sums of those two columns, for rows 2 * member and 2 * member + 1
//
// With few rows only the speed of reading w counts. As K is never divided, there are too few warps
// to hide the wait for memory. So blocks pass through a ring of stages in local memory: while the
// warps of a group work on one stage, cp.async fills the others. They share the stage's x.
//
//   ROWS   8 or 16
//   BLOCK  a multiple of 32
//   LOCAL_SIZE 128, VECTOR_SIZE 2
#include "blocks/product.h"

#if !defined(NVIDIA) || ROWS != 8 && ROWS != 16 || BLOCK % 32
#error "this kernel needs -DNVIDIA, -DROWS=<8 or 16> and -DBLOCK=<a multiple of 32>"
#endif

#ifdef BLOCKS_NVIDIA
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define WARP_SIZE 32
#define WARPS (LOCAL_SIZE / WARP_SIZE)
#define EIGHTS (ROWS / 8)
#define SLICES (BLOCK / 32)  // instructions for each block and eight rows
#define PIECE 16             // bytes that one cp.async moves
#define LOCAL_BYTES (48 * 1024)
#ifndef STAGE_WORDS
#define STAGE_WORDS 32  // of each column
#endif
#define SPAN (WORDS_A_BLOCK < STAGE_WORDS ? STAGE_WORDS / WORDS_A_BLOCK : 1)  // blocks in a stage
#ifndef STAGES
#define STAGES ((int)(LOCAL_BYTES / sizeof(Stage)))
#endif

// Adjacent columns are read in pairs, and so are the scales and sums of adjacent rows.
typedef struct {
    uint2 w[WARPS][SPAN][WORDS_A_BLOCK][PANEL / 2];
    uint w_scales[WARPS][SPAN][PANEL * sizeof(Scale) / 4];
    char2 w_zero_points[WARPS][SPAN][PANEL / 2];
    uint2 x[SPAN][ROWS][STEPS];
    uint4 x_blocks[SPAN][ROWS / 2];
} Stage;

// Starts to copy `count` blocks of `size` bytes, from block `first` on. So many `workers` share it.
INLINE void copy_blocks(__local void *to, __global const void *from, int size, long first,
                        int count, int workers) {
    const int start = get_local_id(0) % workers * PIECE;
    const uint target = (uint)(size_t)to + start;  // the low 32 bits address local memory
    __global const char *const source = (__global const char *)from + first * size + start;
    UNROLL for (int at = 0; at < SPAN * size; at += workers * PIECE) {
        if (start + at < count * size)
            __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                             :: "r"(target + at), "l"(source + at) : "memory");
    }
}

INLINE float2 read_scales(__local const uint *words, int pair) {
    if (!HALF_SCALES) return (float2)(as_float(words[2 * pair]), as_float(words[2 * pair + 1]));
    float first, second;
    __asm__("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
            : "=f"(first), "=f"(second) : "r"(words[pair]));
    return (float2)(first, second);
}

INLINE void mma(int sums[4], uint2 low, uint2 high, uint2 terms) {
    __asm__("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(low.x), "r"(low.y), "r"(high.x), "r"(high.y), "r"(terms.x), "r"(terms.y));
}

// Sums and totals are in mma's order: two rows of the first column, and then of the second.
INLINE void add_block(float totals[EIGHTS][4], __local const Stage *stage, int b, int offset) {
    const int warp = get_local_id(0) / WARP_SIZE;
    const int quad = get_local_id(0) % WARP_SIZE / 4;
    const int member = get_local_id(0) % 4;
    const float2 w_scales = read_scales(stage->w_scales[warp][b], quad);
    int2 zeros = offset;
    if (ZERO_POINTS) zeros += CONVERT(int, stage->w_zero_points[warp][b][quad]);

    EACH(eight, EIGHTS) {
        const uint4 two_rows = stage->x_blocks[b][4 * eight + member];
        const float2 x_scales = as_float2(two_rows.even);
        const int2 x_sums = as_int2(two_rows.odd);

        int sums[4];
        EACH(i, 4) sums[i] = -(i < 2 ? zeros.x : zeros.y) * (i % 2 ? x_sums.y : x_sums.x);
        EACH(slice, SLICES) {
            const int step = 4 * slice + member;
            const uint2 words = stage->w[warp][b][step][quad];
            const uint2 low = BITS == 4 ? words & NIBBLES : words;
            const uint2 high = BITS == 4 ? (words >> 4) & NIBBLES
                                         : stage->w[warp][b][step + STEPS][quad];
            mma(sums, low, high, stage->x[b][8 * eight + quad][step]);
        }
        EACH(i, 4) {
            const float w_scale = i < 2 ? w_scales.x : w_scales.y;
            totals[eight][i] += SCALED((float)sums[i], w_scale, i % 2 ? x_scales.y : x_scales.x);
        }
    }
}

KERNEL blocks_nvidia(BLOCK_PRODUCT_PARAMETERS) {
    __local Stage ring[STAGES];
    // Groups that follow each other share their panels, which then come from L2.
    long group = get_group_id(0);
    const long tile = take_digit(&group, cdiv(m, ROWS));
    const int warp = get_local_id(0) / WARP_SIZE;
    const long panel = group * WARPS + warp;
    // A warp past the last panel repeats that one, and stores nothing.
    const long w_start = min(panel, (n - 1) / PANEL) * blocks;
    const long x_start = tile * blocks;

    float totals[EIGHTS][4] = {{0}};
    const int stages = cdiv(blocks, SPAN);
    for (int next = 0; next < stages + STAGES - 1; next++) {
        // After this, the oldest stage has arrived, and all are done with the one before it.
        __asm__ volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
        barrier(CLK_LOCAL_MEM_FENCE);

        __local Stage *const empty = &ring[next % STAGES];
        const int wanted = min((int)blocks - next * SPAN, SPAN);
        const long w_first = w_start + next * SPAN;
        const long x_first = x_start + next * SPAN;
        copy_blocks(empty->w[warp], w, sizeof(empty->w[0][0]), w_first, wanted, WARP_SIZE);
        copy_blocks(empty->w_scales[warp], w_scales, PANEL * sizeof(Scale), w_first, wanted,
                    WARP_SIZE);
        if (ZERO_POINTS)
            copy_blocks(empty->w_zero_points[warp], w_zero_points, PANEL, w_first, wanted,
                        WARP_SIZE);
        copy_blocks(empty->x, x, ROWS * BLOCK, x_first, wanted, LOCAL_SIZE);
        copy_blocks(empty->x_blocks, x_blocks, ROWS * sizeof(RowBlock), x_first, wanted,
                    LOCAL_SIZE);
        __asm__ volatile("cp.async.commit_group;" ::: "memory");

        const int oldest = next - (STAGES - 1);
        if (oldest < 0) continue;
        __local const Stage *const full = &ring[oldest % STAGES];
        const int count = (int)blocks - oldest * SPAN;
        if (count >= SPAN) {
            EACH(b, SPAN) add_block(totals, full, b, offset);
        } else {
            for (int b = 0; b < count; b++) add_block(totals, full, b, offset);
        }
    }

    const int quad = get_local_id(0) % WARP_SIZE / 4;
    const int member = get_local_id(0) % 4;
    EACH(eight, EIGHTS) EACH(i, 4) {
        const long row = tile * ROWS + 8 * eight + 2 * member + i % 2;
        const long column = panel * PANEL + 2 * quad + i / 2;
        if (row < m && column < n)
            y[row * n + column] = finish(totals[eight][i], bias, column, lowest, highest);
    }
}
#endif
