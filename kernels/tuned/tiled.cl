// The product for any GPU, in OpenCL C 1.2, through local memory and four-way dot products.
//
// B is packed beforehand as [n / 256][k / 16][256][16], and A arrives row-major. A group of 256
// work-items computes 128 x 128 outputs, each 8 rows of two runs of 4 columns. At each step the
// group moves 32 terms of both operands to local memory, 16 bytes a work-item, and loads the next
// step's while it multiplies.
//
// Leftovers: A comes from partial loads, and the last rows and columns are stored in part.
//
//   LOCAL_SIZE 256, VECTOR_SIZE 4; A_TYPE, B_TYPE, OUT_TYPE, ROUNDING as in dot.h and stages.h
#include "product.h"

#if LOCAL_SIZE != 256 || VECTOR_SIZE != 4
#error "build with -DLOCAL_SIZE=256 and -DVECTOR_SIZE=4"
#endif

#ifdef MM_TILED
#define PANEL 256
#define TILE 128   // a group's rows, and its columns
#define PIECE 16   // terms that a work-item moves at a step
#define PIECES 2   // in a step
#define OWN 8      // a work-item's rows, and its columns
#define RUN 4      // adjacent columns among those
#define ACROSS (TILE / OWN)  // work-items side by side
DEFINE_ACCESS(a_piece, A_TYPE, JOIN(A_TYPE, 16), PIECE)
DEFINE_ACCESS(b_piece, B_TYPE, JOIN(B_TYPE, 16), PIECE)

INLINE uint add_dot16(uint sum, uint4 a, uint4 b) {
    sum = add_dot4(add_dot4(sum, a.x, b.x), a.y, b.y);
    return add_dot4(add_dot4(sum, a.z, b.z), a.w, b.w);
}

// Where a column of B lies in local memory, so that neighbours read neighbouring banks.
INLINE int b_place(int run, int in_run) { return in_run * (TILE / RUN) + run; }

// One piece of terms, for the work-item at (x, y).
INLINE void add_piece(uint sums[OWN][OWN], __local const uint4 *a_tile, __local const uint4 *b_tile,
                      int x, int y) {
    uint4 columns[OWN];
    UNROLL for (int j = 0; j < OWN; j++) {
        columns[j] = b_tile[b_place((j / RUN) * ACROSS + x, j % RUN)];
    }
    UNROLL for (int r = 0; r < OWN; r++) {
        const uint4 row = a_tile[y * OWN + r];
        UNROLL for (int j = 0; j < OWN; j++) sums[r][j] = add_dot16(sums[r][j], row, columns[j]);
    }
}

KERNEL mm_tiled(PRODUCT_PARAMETERS) {
    __local uint4 a_tile[PIECES][TILE], b_tile[PIECES][TILE];
    long z = get_group_id(0);
    const long left = take_digit(&z, cdiv(n, TILE)) * TILE;
    const long top = take_digit(&z, cdiv(m, TILE)) * TILE;
    const int item = get_local_id(0);
    const int line = item / PIECES, piece = item % PIECES;  // what it moves
    const int x = item % ACROSS, y = item / ACROSS;         // what it computes

    __global const B_TYPE *const b_line = ROW(b, z, left / PANEL) + (left % PANEL + line) * PIECE;
    uint sums[OWN][OWN] = {{0}};
    uint4 a_next = 0, b_next = 0;
    // The first turn only loads.
    for (long start = -PIECES * PIECE; start < k; start += PIECES * PIECE) {
        a_tile[piece][line] = a_next;
        b_tile[piece][b_place(line / RUN, line % RUN)] = b_next;
        barrier(CLK_LOCAL_MEM_FENCE);
        const long t = start + (PIECES + piece) * PIECE;
        a_next = 0;
        if (t < k) {
            if (top + line < m) {
                const int count = real_elements(t, PIECE, k);
                a_next = as_uint4(load_a_piece(ROW(a, z, top + line) + t, 1, count));
            }
            b_next = as_uint4(load_b_piece(b_line + t * PANEL, 1, PIECE));
        }
        if (start >= 0 && top + y * OWN < m && left + x * RUN < n) {
            for (int p = 0; p < PIECES; p++) add_piece(sums, a_tile[p], b_tile[p], x, y);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    UNROLL for (int run = 0; run < OWN / RUN; run++) {
        const long column = left + (run * ACROSS + x) * RUN;
        const int width = real_elements(column, RUN, n);
        if (width == 0) continue;
        const Columns columns = load_columns(&epilogue, column, width);
        UNROLL for (int r = 0; r < OWN; r++) {
            const long row = top + y * OWN + r;
            if (row < m) {
                const VEC(OUT_TYPE) four = finish(&epilogue, &columns, vload4(run, sums[r]), row);
                STORE(OUT_TYPE, four, ROW(out, z, row) + column, width);
            }
        }
    }
}
#endif
