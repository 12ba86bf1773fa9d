// The product of two plain matrices. Options are in blocked.h.
//
// Leftovers: the first block of rows and the first block of columns are shifted, and store only
// their own part. The last terms of K come from a partial load.
#include "blocked.h"

#ifdef MM_NATIVE
INLINE void add_terms(VEC(uint) sums[M0], __global const A_TYPE *a, long a_step, int height,
                      __global const B_TYPE *b, long b_step, int width, int terms) {
    A_TYPE a_tile[M0][K0];
    UNROLL for (int r = 0; r < M0; r++) {
        const A_RUN run = r < height ? load_a_run(a + r * a_step, 1, terms) : (A_RUN)(0);
        JOIN(vstore, K0)(run, 0, a_tile[r]);
    }
    UNROLL for (int t = 0; t < K0; t++)
        if (t < terms) {
            const VEC(int) b_row = CONVERT(int, LOAD(B_TYPE, b + t * b_step, width));
            UNROLL for (int r = 0; r < M0; r++) sums[r] += AS(uint, (int)a_tile[r][t] * b_row);
        }
}

KERNEL mm_native(PRODUCT_PARAMETERS) {
    long z = get_global_id(0);
    const Span columns = shifted_block(take_digit(&z, cdiv(n, N0)), N0, n);
    const Span rows = shifted_block(take_digit(&z, cdiv(m, M0)), M0, m);
    if (z >= batches) return;

    VEC(uint) sums[M0];
    UNROLL for (int r = 0; r < M0; r++) sums[r] = 0;
    for (long t = 0; t < k; t += K0)
        add_terms(sums, ROW(a, z, rows.start) + t, a_layout.row, rows.loads,
                  ROW(b, z, t) + columns.start, b_layout.row, columns.loads,
                  real_elements(t, K0, k));

    uint tile[M0][N0];
    UNROLL for (int r = 0; r < M0; r++) VSTORE(sums[r], tile[r]);
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    store_tile(&epilogue, tile, ROW(out, z, rows.start) + columns.start, out_layout.row,
               rows.start, rows.stores, columns.start, columns.stores);
}
#endif
