// The product of an A packed by reshape_lhs_nt and a B packed by reshape_rhs_t. Options are in
// blocked.h.
//
// Leftovers: zero fill makes every block whole, so the loop has no edges. The last blocks of rows
// and of columns are stored in part.
#include "blocked.h"

#ifdef MM_RESHAPED_LHS_NT_RHS_T
KERNEL mm_reshaped_lhs_nt_rhs_t(PRODUCT_PARAMETERS, Packing a_packing, Packing b_packing) {
    long z = get_global_id(0);
    const long column_block = take_digit(&z, cdiv(n, N0)), row_block = take_digit(&z, cdiv(m, M0));
    if (z >= batches) return;

    const PackedBlock lhs = find_block(row_block, M0, K0, a_packing);
    const PackedBlock rhs = find_block(column_block, N0, K0, b_packing);
    uint sums[M0][N0] = {{0}};
    for (long step = 0; step * K0 < k; step++) {
        __global const A_TYPE *a_block = ROW(a, z, lhs.row) + lhs.start + step * lhs.k_step;
        A_RUN a_rows[M0];
        UNROLL for (int r = 0; r < M0; r++) {
            a_rows[r] = load_a_run(a_block + r * lhs.run_step, 1, K0);
        }
        add_block(sums, a_rows, ROW(b, z, rhs.row) + rhs.start + step * rhs.k_step, rhs.run_step);
    }

    const long top = row_block * M0, left = column_block * N0;
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    store_tile(&epilogue, sums, ROW(out, z, top) + left, out_layout.row, top,
               real_elements(top, M0, m), left, real_elements(left, N0, n));
}
#endif
