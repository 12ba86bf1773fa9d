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
DEFINE_ACCESS(piece, A_TYPE, JOIN(A_TYPE, 16), PIECE)

#define COLUMNS 64
#define WARPS (LOCAL_SIZE / WARP_SIZE)
#define WARP_TERMS (4 * PIECE)
#define STRIDE (WARPS * WARP_TERMS)
// A warp's lanes are 8 lines of 4 pieces, and each lane has that line of every 8.
#define LINES 8
#define OWN_ROWS (ROWS / LINES)
#define OWN_COLUMNS (COLUMNS / LINES)

INLINE void add_terms(uint sums[OWN_ROWS / 2][OWN_COLUMNS][4],
                      __global const A_TYPE *a_lines[OWN_ROWS], __global const B_TYPE *b_line,
                      long t, int count) {
    uint4 a[OWN_ROWS], b[OWN_COLUMNS];
    UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
        b[j] = stream(b_line + t * PANEL + j * LINES * PIECE);
    }
    UNROLL for (int i = 0; i < OWN_ROWS; i++) a[i] = as_uint4(load_piece(a_lines[i] + t, 1, count));
    UNROLL for (int i = 0; i < OWN_ROWS / 2; i++) {
        const uint4 upper = a[2 * i], lower = a[2 * i + 1];
        UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
            mma(sums[i][j], (uint4)(upper.x, lower.x, upper.y, lower.y), b[j].lo);
            mma(sums[i][j], (uint4)(upper.z, lower.z, upper.w, lower.w), b[j].hi);
        }
    }
}

KERNEL mm_few_rows(PRODUCT_PARAMETERS) {
    __local uint2 shares[WARPS][ROWS][COLUMNS / 2 + 4];  // the 4 keeps rows in different banks
    long z = get_group_id(0);
    const long top = take_digit(&z, cdiv(m, ROWS)) * ROWS;
    const long left = take_digit(&z, cdiv(n, COLUMNS)) * COLUMNS;
    const int rows = real_elements(top, ROWS, m);
    const int item = get_local_id(0);
    const int line = LANE / 4, piece = LANE % 4;
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    if (item < COLUMNS) prefetch_columns(&epilogue, left + item, n);

    __global const B_TYPE *const b_line = ROW(b, z, left / PANEL) + (left % PANEL + line) * PIECE;
    // Rows past the last one repeat it. Their sums are never stored.
    __global const A_TYPE *a_lines[OWN_ROWS];
    UNROLL for (int i = 0; i < OWN_ROWS; i++) {
        a_lines[i] = ROW(a, z, top + min(LINES * i + line, rows - 1));
    }
    uint sums[OWN_ROWS / 2][OWN_COLUMNS][4] = {{{0}}};
    long start = WARP * WARP_TERMS;
    if (ALL_ALIGNED(uchar16, ROW(a, z, top), a_layout.row)) {
        _Pragma("unroll 2") for (; start + WARP_TERMS <= k; start += STRIDE) {
            const long t = start + piece * PIECE;
            if (t + STRIDE < k) {  // each lane asks for another cache line of the next turn
                PREFETCH(L2, b_line + (t + STRIDE) * PANEL + line * (CACHE_LINE - PIECE));
            }
            add_terms(sums, a_lines, b_line, t, WHOLE);
        }
    }
    for (; start < k; start += STRIDE) {
        const long t = start + piece * PIECE;
        add_terms(sums, a_lines, b_line, t, real_elements(t, PIECE, k));
    }

    UNROLL for (int i = 0; i < OWN_ROWS; i++) {
        UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
            const uint *const pair = sums[i / 2][j] + (i % 2) * 2;
            shares[WARP][LINES * i + line][4 * j + piece] = (uint2)(pair[0], pair[1]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = item * 4; i < rows * COLUMNS; i += LOCAL_SIZE * 4) {
        const int row = i / COLUMNS, column = i % COLUMNS;
        const int width = real_elements(left + column, 4, n);
        if (width == 0) continue;
        const Columns columns = load_columns(&epilogue, left + column, width);
        uint4 total = 0;
        UNROLL for (int w = 0; w < WARPS; w++) {
            total += (uint4)(shares[w][row][column / 2], shares[w][row][column / 2 + 1]);
        }
        const VEC(OUT_TYPE) four = finish(&epilogue, &columns, total, top + row);
        STORE(OUT_TYPE, four, ROW(out, z, top + row) + left + column, width);
    }
}
#endif
