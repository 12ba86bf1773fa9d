// The product for a few rows on large weights, where only the speed of reading B counts.
// nvidia.h has the instructions and B's layout.
//
// A group computes ROWS x COLUMNS outputs. Its warps take 64 terms of K each in turn, straight from
// global memory to mma.sync, and add up their sums in local memory at the end. A lane's 16 bytes
// feed two instructions. That permutes the terms, which is harmless, as it is the same for A and B.
//
// Leftovers: A comes from partial loads, and the last columns are stored in part.
//
//   ROWS  16 or 32
//   LOCAL_SIZE 128, VECTOR_SIZE 4; A_TYPE, B_TYPE, OUT_TYPE, ROUNDING as in dot.h and stages.h
#include "nvidia.h"

#if ROWS != 16 && ROWS != 32
#error "build with -DROWS=<16 or 32>"
#endif

#ifdef MM_FEW_ROWS
DEFINE_ACCESS(piece, A_TYPE, JOIN(A_TYPE, 16), 16)

#define COLUMNS 64
#define WARPS (LOCAL_SIZE / 32)
#define STRIDE (WARPS * 64)

INLINE void add_terms(uint sums[ROWS / 16][COLUMNS / 8][4], __global const A_TYPE *a_lines[ROWS / 8],
                      __global const B_TYPE *b_line, long t, int count) {
    uint4 a_part[ROWS / 8], b_part[COLUMNS / 8];
    UNROLL for (int j = 0; j < COLUMNS / 8; j++) b_part[j] = stream(b_line + t * PANEL + j * 8 * 16);
    UNROLL for (int i = 0; i < ROWS / 8; i++) a_part[i] = as_uint4(load_piece(a_lines[i] + t, 1, count));
    UNROLL for (int i = 0; i < ROWS / 16; i++) {
        const uint4 upper = a_part[2 * i], lower = a_part[2 * i + 1];
        UNROLL for (int j = 0; j < COLUMNS / 8; j++) {
            mma(sums[i][j], (uint4)(upper.x, lower.x, upper.y, lower.y), b_part[j].lo);
            mma(sums[i][j], (uint4)(upper.z, lower.z, upper.w, lower.w), b_part[j].hi);
        }
    }
}

KERNEL mm_few_rows(PRODUCT_PARAMETERS) {
    __local uint2 shares[WARPS][ROWS][COLUMNS / 2 + 4];  // the 4 keeps rows in different banks
    long z = get_group_id(0);
    const long top = take_digit(&z, cdiv(m, ROWS)) * ROWS, left = take_digit(&z, cdiv(n, COLUMNS)) * COLUMNS;
    const int item = get_local_id(0), line = LANE / 4, rows = real_elements(top, ROWS, m);
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    if (item < COLUMNS) prefetch_columns(&epilogue, left + item, n);

    __global const B_TYPE *const b_line = ROW(b, z, left / PANEL) + (left % PANEL + line) * 16;
    uint sums[ROWS / 16][COLUMNS / 8][4] = {{{0}}};
    // Rows past the last one repeat it. Their sums are never stored.
    __global const A_TYPE *a_lines[ROWS / 8];
    UNROLL for (int i = 0; i < ROWS / 8; i++) a_lines[i] = ROW(a, z, top + min(8 * i + line, rows - 1));
    long start = WARP * 64;
    if (ALL_ALIGNED(uchar16, ROW(a, z, top), a_layout.row))
        _Pragma("unroll 2") for (; start + 64 <= k; start += STRIDE) {
            const long t = start + LANE % 4 * 16;
            if (t + STRIDE < k) PREFETCH(L2, b_line + (t + STRIDE) * PANEL + line * (128 - 16));
            add_terms(sums, a_lines, b_line, t, WHOLE);
        }
    for (; start < k; start += STRIDE) {
        const long t = start + LANE % 4 * 16;
        add_terms(sums, a_lines, b_line, t, real_elements(t, 16, k));
    }

    UNROLL for (int i = 0; i < ROWS / 8; i++)
        UNROLL for (int j = 0; j < COLUMNS / 8; j++)
            shares[WARP][8 * i + line][4 * j + LANE % 4] = (uint2)(sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = item * 4; i < rows * COLUMNS; i += LOCAL_SIZE * 4) {
        const int row = i / COLUMNS, column = i % COLUMNS, width = real_elements(left + column, 4, n);
        if (width == 0) continue;
        const Columns columns = load_columns(&epilogue, left + column, width);
        uint4 total = 0;
        UNROLL for (int w = 0; w < WARPS; w++) total += (uint4)(shares[w][row][column / 2], shares[w][row][column / 2 + 1]);
        STORE(OUT_TYPE, finish(&epilogue, &columns, total, top + row), ROW(out, z, top + row) + left + column, width);
    }
}
#endif
