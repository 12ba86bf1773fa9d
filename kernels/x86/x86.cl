// The product on an x86 processor, in one launch. x86.h has the instructions.
//
// B is packed beforehand in panels of NR columns: [n / NR][k / terms a lane][NR][terms a lane].
// A arrives row-major. One work-item, a group of its own, computes a block of up to MC x NC:
//
//   for each KC terms of K:    copy that part of A to a private block       (stays in L2)
//     for each panel of B:     its KC x NR part                             (stays in L1)
//       for each MR rows:      an MR x NR tile of sums                      (stays in registers)
//   then finish the block's sums and store them
//
// Leftovers: A's last terms come from a partial load, the last rows take a shorter tile, B's
// missing columns are zero fill, and the last columns are stored in part.
//
//   MC, NC       the largest block; multiples of MR and NR
//   VECTOR_SIZE  16
//   ISA, KC, A_TYPE, B_TYPE, OUT_TYPE, ROUNDING  as in x86.h, dot.h and stages.h

#if defined(MM_AVX2)
#define NAME mm_avx2
#elif defined(MM_AVX512)
#define NAME mm_avx512
#elif defined(MM_VNNI)
#define NAME mm_vnni
#elif defined(MM_AMX)
#define NAME mm_amx
#endif

#ifdef NAME
#include "product.h"
#include "x86.h"

#if !(MC > 0 && NC > 0 && KC > 0) || MC % MR || NC % NR || KC % 64 || VECTOR_SIZE != 16
#error "build with -DMC, -DNC and -DKC=<multiples of MR, NR and 64>, and -DVECTOR_SIZE=16"
#endif

INLINE void pack_a(Term *block, __global const A_TYPE *a, long row_step, int rows, int terms) {
    for (int r = 0; r < rows; r++, a += row_step, block += A_STEP) {
        __global const A_TYPE *const ahead = a + (r + 4 < rows ? 4 * row_step : 0);
        int t = 0;
        for (; t + 64 <= terms; t += 64) {
            __asm__("prefetcht0 %0" ::"m"(ahead[t]));
            FULL_UNROLL for (int i = t; i < t + 64; i += 16) vstore16(TO_TERMS(vload16(0, a + i)), 0, block + i);
        }
        for (; t < terms; t += 16)
            vstore16(TO_TERMS(LOAD(A_TYPE, a + t, real_elements(t, 16, terms))), 0, block + t);
    }
}

// Sums lie panel by panel: [NC / NR][MC][NR].
INLINE void store_block(const Epilogue *epilogue, const uint *sums, __global OUT_TYPE *corner,
                        long row_step, long top, int rows, long left, int columns) {
    // A strip of rows at a time: few enough that their cache lines fill before they leave.
    for (int strip = 0; strip < rows; strip += 16)
        for (int j = 0; j < columns; j += 16) {
            const int width = real_elements(j, 16, columns), end = AT_MOST(strip + 16, rows);
            Columns c = load_columns(epilogue, left + j, width);
            if (A_SHIFT) c.common -= (uint)A_SHIFT * as_uint16(LOAD(int, epilogue->column_sums + left + j, width));
            for (int r = strip; r < end; r++) {
                const uint16 mm = vload16(0, sums + (j / NR * MC + r) * NR + j % NR);
                STORE(OUT_TYPE, finish(epilogue, &c, mm, top + r), corner + r * row_step + j, width);
            }
        }
}

// The host picks the block, mc x nc, so that every thread gets the same work.
KERNEL NAME(PRODUCT_PARAMETERS, long mc, long nc) {
    long z = get_global_id(0);
    const long top = take_digit(&z, cdiv(m, mc)) * mc, left = take_digit(&z, cdiv(n, nc)) * nc;
    const int rows = real_elements(top, mc, m), columns = real_elements(left, nc, n);
    Term a_block[MC * A_STEP] __attribute__((aligned(64)));
    uint sums[NC * MC] __attribute__((aligned(64)));

    begin_tiles();
    for (long t = 0; t == 0 || t < k; t += KC) {  // with K = 0, once: to clear the sums
        const int terms = real_elements(t, KC, k);
        pack_a(a_block, ROW(a, z, top) + t, a_layout.row, rows, terms);
        __global const B_TYPE *const panels = ROW(b, z, left / NR) + t * NR;
        for (int j = 0; j < columns; j += NR) {
            __global const B_TYPE *const panel = panels + j / NR * b_layout.row;
            __global const B_TYPE *const upcoming =
                j + NR < columns ? panel + b_layout.row : t + 2 * KC <= k ? panels + KC * NR : panel;
            multiply_panel(sums + j * MC, t == 0, a_block, rows, panel, cdiv(terms, K_STEP), upcoming);
        }
    }
    end_tiles();

    DECLARE_EPILOGUE(z);
    store_block(&epilogue, sums, ROW(out, z, top) + left, out_layout.row, top, rows, left, columns);
}
#endif
