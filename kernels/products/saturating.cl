// The product as x86 code without VNNI computes it: terms 2j and 2j + 1 of each sum are added in
// int16, and saturate there. Equals lost_to_saturation in lowpcl.operators, taken off the true sum.
//
// The instruction takes an unsigned A, so 128 is added to a signed one. A work-item computes
// VECTOR_SIZE columns of one row, with the first block shifted.
//
//   VECTOR_SIZE, A_TYPE, B_TYPE, OUT_TYPE, ROUNDING  as in vectors.h, dot.h and stages.h
#include "product.h"

#ifdef MM_SATURATING
KERNEL mm_saturating(PRODUCT_PARAMETERS) {
    long z = get_global_id(0);
    const Span span = shifted_block(take_digit(&z, cdiv(n, VECTOR_SIZE)), VECTOR_SIZE, n);
    const long row = take_digit(&z, m);
    if (z >= batches) return;

    const int shift = (A_TYPE)-1 < 0 ? 128 : 0;
    VEC(uint) sums = 0;
    for (long t = 0; t < k; t += 2) {
        VEC(int) pair = 0;
        for (long i = t; i < t + 2 && i < k; i++) {
            const VEC(int) weights =
                CONVERT(int, LOAD(B_TYPE, ROW(b, z, i) + span.start, span.loads));
            pair += (ROW(a, z, row)[i] + shift) * weights;
            sums -= AS(uint, shift * weights);
        }
        sums += AS(uint, bound_int(pair, SHRT_MIN, SHRT_MAX));
    }
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    const Columns columns = load_columns(&epilogue, span.start, span.loads);
    const VEC(OUT_TYPE) y = finish(&epilogue, &columns, sums, row);
    STORE(OUT_TYPE, y, ROW(out, z, row) + span.start, span.stores);
}
#endif
