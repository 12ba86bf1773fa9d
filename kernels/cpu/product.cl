// The product on an x86 or Arm processor, in one launch. tile.h has the instructions.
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
//   KC           terms of K in a packed block of A; a multiple of 64
//   ISA, VECTOR_SIZE, A_TYPE, B_TYPE, OUT_TYPE, ROUNDING  as in tile.h, dot.h and stages.h

#if defined(MM_AVX2)
#define NAME mm_avx2
#elif defined(MM_AVX512)
#define NAME mm_avx512
#elif defined(MM_VNNI)
#define NAME mm_vnni
#elif defined(MM_AMX)
#define NAME mm_amx
#elif defined(MM_DOTPROD)
#define NAME mm_dotprod
#endif

#ifdef NAME
#include "product.h"
#include "finish.h"

#if ISA == AMX
#define MR 32
#define NR 32
#define K_STEP 64
#else
#define MR 6
#define NR (LANES == 8 ? 16 : 64)
#define K_STEP TERMS_A_LANE
#endif
#if !(MC > 0 && NC > 0 && KC > 0) || MC % MR || NC % NR || KC % 64
#error "build with -DMC, -DNC and -DKC=<multiples of MR, NR and 64>"
#endif

// A cache line more than KC, so that a tile's rows fall in different cache sets.
#define A_STEP (KC + CACHE_LINE / (int)sizeof(Term))

// vpdpbusd needs one operand of each sign, and Arm needs two alike. For another pair, A's top bit
// is flipped, which adds A_SHIFT to its values.
#if (ISA == VNNI && A_SIGNED == B_SIGNED) || (ISA == DOTPROD && A_SIGNED != B_SIGNED)
#define A_SHIFT (A_SIGNED ? SIGN_BIT : -SIGN_BIT)
#else
#define A_SHIFT 0
#endif

// Rows that are finished together: few enough that their cache lines fill before they leave.
#define STRIP 32
#define ROWS_AHEAD 4  // of A, which are prefetched

#if ISA == AMX
#include "x86/amx.h"
#else
#include "panel.h"
#endif

INLINE void pack_a(Term *block, __global const A_TYPE *a, long row_step, int rows, int terms) {
    for (int r = 0; r < rows; r++) {
        for (int t = 0; t < terms && r + ROWS_AHEAD < rows; t += CACHE_LINE) {
            __asm__(PREFETCH_L1 ::"m"(a[ROWS_AHEAD * row_step + t]));
        }
        copy_terms(block, (__global const uchar *)a, terms, (uchar)A_SHIFT, A_SIGNED);
        a += row_step;
        block += A_STEP;
    }
}

// Finishes one register's columns of up to STRIP rows. Its rows in `mm` are NR apart.
INLINE void store_strip(const Epilogue *epilogue, const uint *mm, __global OUT_TYPE *out,
                        long row_step, long top, int height, long left, int width) {
    Columns c = load_columns(epilogue, left, width);
    if (A_SHIFT) {
        c.common -= (uint)A_SHIFT * AS(uint, LOAD(int, epilogue->column_sums + left, width));
    }
    Register acc[STRIP];
    for (int r = 0; r < height; r++) acc[r] = VLOAD(mm + r * NR) + c.common;
    if (has_row_terms(epilogue)) {
        NO_UNROLL for (int r = 0; r < height; r++) {
            acc[r] = add_row_terms(epilogue, &c, acc[r], top + r);
        }
    }
    if (!GIVES_REALS) {
        store_column(out, row_step, height, width, acc, c.scale, epilogue->scalars.output);
        return;
    }
    for (int r = 0; r < height; r++) {
        const Output output = output_of_row(epilogue, top + r);
        store_column(out + r * row_step, 0, 1, width, acc + r, c.scale, output);
    }
}

// Sums lie panel by panel: [NC / NR][MC][NR].
INLINE void store_block(const Epilogue *epilogue, const uint *sums, __global OUT_TYPE *corner,
                        long row_step, long top, int rows, long left, int columns) {
    for (int strip = 0; strip < rows; strip += STRIP) {
        for (int j = 0; j < columns; j += LANES) {
            const int height = real_elements(strip, STRIP, rows);
            const int width = real_elements(j, LANES, columns);
            const uint *const mm = sums + ((j / NR) * MC + strip) * NR + j % NR;
            __global OUT_TYPE *const out = corner + strip * row_step + j;
            store_strip(epilogue, mm, out, row_step, top + strip, height, left + j, width);
        }
    }
}

// The host picks the block, mc x nc, so that every thread gets the same work.
OUT_OF_LINE void multiply_block(long z, PRODUCT_PARAMETERS, long mc, long nc) {
    const long top = take_digit(&z, cdiv(m, mc)) * mc;
    const long left = take_digit(&z, cdiv(n, nc)) * nc;
    const int rows = real_elements(top, mc, m);
    const int columns = real_elements(left, nc, n);
    Term a_block[MC * A_STEP] __attribute__((aligned(CACHE_LINE)));
    uint sums[NC * MC] __attribute__((aligned(CACHE_LINE)));

    begin_tiles();
    for (long t = 0; t == 0 || t < k; t += KC) {  // with K = 0, once: to clear the sums
        const int terms = real_elements(t, KC, k);
        pack_a(a_block, ROW(a, z, top) + t, a_layout.row, rows, terms);
        __global const B_TYPE *const panels = ROW(b, z, left / NR) + t * NR;
        for (int j = 0; j < columns; j += NR) {
            __global const B_TYPE *const panel = panels + (j / NR) * b_layout.row;
            __global const B_TYPE *upcoming = panel;  // if nothing follows
            if (j + NR < columns) upcoming = panel + b_layout.row;
            else if (t + 2 * KC <= k) upcoming = panels + KC * NR;
            const int steps = cdiv(terms, K_STEP);
            multiply_panel(sums + j * MC, t == 0, a_block, rows, panel, steps, upcoming);
        }
    }
    end_tiles();

    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    __global OUT_TYPE *const corner = ROW(out, z, top) + left;
    store_block(&epilogue, sums, corner, out_layout.row, top, rows, left, columns);
}

KERNEL NAME(PRODUCT_PARAMETERS, long mc, long nc) {
    multiply_block(get_global_id(0), out, out_layout, a, a_layout, b, b_layout, batches, m, n, k,
                   EPILOGUE_ARGUMENTS, mc, nc);
}
#endif
