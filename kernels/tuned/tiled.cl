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
DEFINE_ACCESS(a_piece, A_TYPE, JOIN(A_TYPE, 16), 16)
DEFINE_ACCESS(b_piece, B_TYPE, JOIN(B_TYPE, 16), 16)

INLINE uint add_dot16(uint sum, uint4 a, uint4 b) {
    sum = add_dot4(add_dot4(sum, a.x, b.x), a.y, b.y);
    return add_dot4(add_dot4(sum, a.z, b.z), a.w, b.w);
}

KERNEL mm_tiled(PRODUCT_PARAMETERS) {
    __local uint4 a_tile[2][128], b_tile[2][128];
    long z = get_group_id(0);
    const long left = take_digit(&z, cdiv(n, 128)) * 128, top = take_digit(&z, cdiv(m, 128)) * 128;
    const int item = get_local_id(0), line = item / 2, piece = item % 2, x = item % 16, y = item / 16;

    __global const B_TYPE *const b_line = ROW(b, z, left / PANEL) + (left % PANEL + line) * 16;
    uint sums[8][8] = {{0}};
    uint4 a_next = 0, b_next = 0;
    for (long start = -32; start < k; start += 32) {  // the first turn only loads
        a_tile[piece][line] = a_next;
        b_tile[piece][line % 4 * 32 + line / 4] = b_next;  // neighbours read neighbouring banks
        barrier(CLK_LOCAL_MEM_FENCE);
        const long t = start + 32 + piece * 16;
        a_next = 0;
        if (t < k) {
            if (top + line < m) a_next = as_uint4(load_a_piece(ROW(a, z, top + line) + t, 1, real_elements(t, 16, k)));
            b_next = as_uint4(load_b_piece(b_line + t * PANEL, 1, 16));
        }
        if (start >= 0 && top + y * 8 < m && left + x * 4 < n)
            for (int p = 0; p < 2; p++) {
                uint4 columns[8];
                UNROLL for (int j = 0; j < 8; j++) columns[j] = b_tile[p][j % 4 * 32 + j / 4 * 16 + x];
                UNROLL for (int r = 0; r < 8; r++) {
                    const uint4 row = a_tile[p][y * 8 + r];
                    UNROLL for (int j = 0; j < 8; j++) sums[r][j] = add_dot16(sums[r][j], row, columns[j]);
                }
            }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    UNROLL for (int run = 0; run < 2; run++) {
        const long column = left + run * 64 + x * 4;
        const int width = real_elements(column, 4, n);
        if (width == 0) continue;
        const Columns columns = load_columns(&epilogue, column, width);
        UNROLL for (int r = 0; r < 8; r++) {
            const long row = top + y * 8 + r;
            if (row < m)
                STORE(OUT_TYPE, finish(&epilogue, &columns, vload4(run, sums[r]), row), ROW(out, z, row) + column, width);
        }
    }
}
#endif
