// The product of a plain A and a B packed by reshape_rhs_t. Options are in blocked.h.
//
// Leftovers: the first block of rows is shifted. The layout fixes where blocks of columns start,
// so the last one is stored in part. A's last terms come from a partial load, and B's are zeros.

#if defined(MM_RESHAPED_ONLY_RHS_T)
#define NAME mm_reshaped_only_rhs_t
#elif defined(MM_RESHAPED_ONLY_RHS_T_FUSED_OUTPUT_STAGE)
#define NAME mm_reshaped_only_rhs_t_fused_output_stage
#endif

#ifdef NAME
#include "blocked.h"

KERNEL NAME(PRODUCT_PARAMETERS, Packing b_packing) {
    long z = get_global_id(0);
    const long column_block = take_digit(&z, cdiv(n, N0));
    const Span rows = shifted_block(take_digit(&z, cdiv(m, M0)), M0, m);
    if (z >= batches) return;

    const PackedBlock rhs = find_block(column_block, N0, K0, b_packing);
    uint sums[M0][N0] = {{0}};
    for (long step = 0; step * K0 < k; step++) {
        const int terms = real_elements(step * K0, K0, k);
        A_RUN a_rows[M0];
        UNROLL for (int r = 0; r < M0; r++)
            a_rows[r] = r < rows.loads ? load_a_run(ROW(a, z, rows.start + r) + step * K0, 1, terms)
                                       : (A_RUN)(0);
        add_block(sums, a_rows, ROW(b, z, rhs.row) + rhs.start + step * rhs.k_step, rhs.run_step);
    }

    const long left = column_block * N0;
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    store_tile(&epilogue, sums, ROW(out, z, rows.start) + left, out_layout.row, rows.start,
               rows.stores, left, real_elements(left, N0, n));
}
#endif
