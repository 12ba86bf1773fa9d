// The product with weights in blocks on NVIDIA's tensor cores. blocks.h has formula and layouts.
//
// A warp computes ROWS x PANEL results. One mma.sync multiplies 32 weights of each of the panel's
// 16 columns by 8 rows of x. So a block of 32 is one instruction, whose integer sums are then
// scaled. A lane, with quad = lane / 4 and member = lane % 4,
//
//   gives  step `member` of columns 2 * quad and 2 * quad + 1, and of row `quad`
//   gets   the sums of those two columns, for rows 2 * member and 2 * member + 1
//
// With few rows only the speed of reading w counts. As K is never divided, there are few warps, and
// each must have many loads under way. So a warp goes through K in batches of blocks:
//
//   start to load all of the batch's w, straight into registers
//   wait for the batch's x in local memory, which the group's warps share
//   start to copy the next batch's x
//   multiply, scale and add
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
#define QUAD ((int)get_local_id(0) % WARP_SIZE / 4)
#define MEMBER ((int)get_local_id(0) % 4)
#define EIGHTS (ROWS / 8)
#define SLICES (BLOCK / 32)         // instructions for each block and eight rows
#define BATCH (64 / WORDS_A_BLOCK)  // blocks, whose words fill up to 32 registers of each lane
#define PIECE 16                    // bytes that one cp.async moves

// A lane's two columns of one block.
typedef struct {
    uint2 words[SLICES][BITS / 4];
    uint2 scales;  // two floats, or two halves in the first word
    char2 zero_points;
} ColumnPair;

// One batch of x. The scales and sums of adjacent rows are read together.
typedef struct {
    uint2 terms[BATCH][ROWS][STEPS];
    uint4 row_pairs[BATCH][ROWS / 2];
} RowBatch;

// The arguments of the same names, moved on to what is read next.
typedef struct {
    __global const uint *w;
    __global const Scale *w_scales;
    __global const char *w_zero_points;
    __global const uint2 *x;
    __global const RowBlock *x_blocks;
} Sources;

// w is read only once, and so is kept out of L1. These loads come before a barrier. Without one,
// the assembler moves each to its use, and the warp then waits for each in turn.
INLINE uint stream_word(__global const void *p) {
    uint word;
    __asm__ volatile("ld.global.L1::no_allocate.u32 %0, [%1];" : "=r"(word) : "l"(p) : "memory");
    return word;
}

INLINE uint2 stream_pair(__global const void *p) {
    uint first, second;
    __asm__ volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
                     : "=r"(first), "=r"(second) : "l"(p) : "memory");
    return (uint2)(first, second);
}

INLINE ColumnPair read_columns(const Sources *from, int b) {
    ColumnPair pair;
    EACH(slice, SLICES) EACH(side, BITS / 4) {
        const int word = b * WORDS_A_BLOCK + side * STEPS + 4 * slice;
        pair.words[slice][side] = stream_pair(from->w + word * PANEL);
    }
    __global const Scale *const scales = from->w_scales + b * PANEL;
    pair.scales = HALF_SCALES ? (uint2)stream_word(scales) : stream_pair(scales);
    if (ZERO_POINTS) pair.zero_points = *(__global const char2 *)(from->w_zero_points + b * PANEL);
    return pair;
}

// The whole group starts to copy `bytes`, which are at `most` a constant. L1 keeps them for others.
INLINE void start_copy(__local void *to, __global const void *from, int bytes, int most) {
    const uint target = (uint)(size_t)to;  // the low 32 bits address local memory
    UNROLL for (int round = 0; round < most; round += LOCAL_SIZE * PIECE) {
        const int at = round + (int)get_local_id(0) * PIECE;
        if (at < min(bytes, most))
            __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16;"
                             :: "r"(target + at), "l"((__global const char *)from + at) : "memory");
    }
}

INLINE void fetch_rows(__local RowBatch *to, Sources *from, int blocks_left) {
    const int count = min(blocks_left, BATCH);
    start_copy(to->terms, from->x, count * sizeof(to->terms[0]), sizeof(to->terms));
    start_copy(to->row_pairs, from->x_blocks, count * sizeof(to->row_pairs[0]),
               sizeof(to->row_pairs));
    from->x += BATCH * ROWS * STEPS;
    from->x_blocks += BATCH * ROWS;
}

INLINE float2 as_scales(uint2 words) {
    if (!HALF_SCALES) return as_float2(words);
    float first, second;
    __asm__("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
            : "=f"(first), "=f"(second) : "r"(words.x));
    return (float2)(first, second);
}

INLINE void mma(int sums[4], uint2 low, uint2 high, uint2 terms) {
    __asm__("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(low.x), "r"(low.y), "r"(high.x), "r"(high.y), "r"(terms.x), "r"(terms.y));
}

// Sums and totals are in mma's order: two rows of the first column, and then of the second.
INLINE void add_block(float totals[EIGHTS][4], const ColumnPair *pair,
                      __local const RowBatch *rows, int b, int offset) {
    const float2 w_scales = as_scales(pair->scales);
    int2 zeros = offset;
    if (ZERO_POINTS) zeros += CONVERT(int, pair->zero_points);

    EACH(eight, EIGHTS) {
        const uint4 two_rows = rows->row_pairs[b][4 * eight + MEMBER];
        const float2 x_scales = as_float2(two_rows.even);
        const int2 x_sums = as_int2(two_rows.odd);

        int sums[4];
        EACH(i, 4) sums[i] = -(i < 2 ? zeros.x : zeros.y) * (i % 2 ? x_sums.y : x_sums.x);
        EACH(slice, SLICES) {
            const uint2 *const words = pair->words[slice];
            const uint2 low = BITS == 4 ? words[0] & NIBBLES : words[0];
            const uint2 high = BITS == 4 ? (words[0] >> 4) & NIBBLES : words[BITS / 8];
            mma(sums, low, high, rows->terms[b][8 * eight + QUAD][4 * slice + MEMBER]);
        }
        EACH(i, 4) {
            const float w_scale = i < 2 ? w_scales.x : w_scales.y;
            totals[eight][i] += SCALED((float)sums[i], w_scale, i % 2 ? x_scales.y : x_scales.x);
        }
    }
}

// The first `count` blocks of those that are left. Only the last batch is not whole.
INLINE void add_batch(float totals[EIGHTS][4], Sources *from, __local RowBatch *rows, int turn,
                      int count, int blocks_left, int offset) {
    ColumnPair pairs[BATCH];
    EACH(b, BATCH) if (b < count) pairs[b] = read_columns(from, b);
    from->w += BATCH * WORDS_A_BLOCK * PANEL;
    from->w_scales += BATCH * PANEL;
    from->w_zero_points += BATCH * PANEL;

    __asm__ volatile("cp.async.wait_all;" ::: "memory");
    barrier(CLK_LOCAL_MEM_FENCE);  // all of this x has come, and all are done with the last one
    fetch_rows(rows + (1 - turn), from, blocks_left - count);

    EACH(b, BATCH) if (b < count) add_block(totals, pairs + b, rows + turn, b, offset);
}

KERNEL blocks_nvidia(BLOCK_PRODUCT_PARAMETERS) {
    __local RowBatch rows[2];
    // Groups that follow each other share their panels, which then come from L2.
    long group = get_group_id(0);
    const long tile = take_digit(&group, cdiv(m, ROWS));
    const long panel = group * WARPS + get_local_id(0) / WARP_SIZE;
    // A warp past the last panel repeats that one, and stores nothing.
    const long w_start = min(panel, (n - 1) / PANEL) * blocks * PANEL;
    const long x_start = tile * blocks * ROWS;
    Sources from = {
        .w = w + w_start * WORDS_A_BLOCK + MEMBER * PANEL + 2 * QUAD,
        .w_scales = w_scales + w_start + 2 * QUAD,
        .w_zero_points = w_zero_points + w_start + 2 * QUAD,
        .x = x + x_start * STEPS,
        .x_blocks = x_blocks + x_start,
    };

    float totals[EIGHTS][4] = {{0}};
    int left = blocks;
    int turn = 0;
    fetch_rows(rows, &from, left);
    for (; left >= BATCH; left -= BATCH) {
        add_batch(totals, &from, rows, turn, BATCH, left, offset);
        turn = 1 - turn;
    }
    if (left) add_batch(totals, &from, rows, turn, left, left, offset);

    EACH(eight, EIGHTS) EACH(i, 4) {
        const long row = tile * ROWS + 8 * eight + 2 * MEMBER + i % 2;
        const long column = panel * PANEL + 2 * QUAD + i / 2;
        if (row < m && column < n)
            y[row * n + column] = finish(totals[eight][i], bias, column, limits);
    }
}
#endif
