// Offset contribution and the stand-alone output stages: epilogue.h applied to a stored matrix.
// Equals lowpcl.reference.offset_contribution and requantize, which has no zero points.
//
// One work-item finishes VECTOR_SIZE columns of ROWS rows, with the first block shifted.
//
//   ROWS  rows per work-item, 1 or more
//   VECTOR_SIZE, OUT_TYPE, ROUNDING  as in vectors.h and stages.h

#if defined(OFFSET_CONTRIBUTION)
#define NAME offset_contribution
#elif defined(OFFSET_CONTRIBUTION_QUANTIZE_DOWN)
#define NAME offset_contribution_quantize_down
#elif defined(OFFSET_CONTRIBUTION_QUANTIZE_DOWN_FIXEDPOINT)
#define NAME offset_contribution_quantize_down_fixedpoint
#elif defined(OFFSET_CONTRIBUTION_QUANTIZE_DOWN_FLOAT)
#define NAME offset_contribution_quantize_down_float
#elif defined(OUTPUT_STAGE_QUANTIZE_DOWN)
#define NAME output_stage_quantize_down
#elif defined(OUTPUT_STAGE_QUANTIZE_DOWN_FIXEDPOINT)
#define NAME output_stage_quantize_down_fixedpoint
#elif defined(OUTPUT_STAGE_QUANTIZE_DOWN_FIXEDPOINT_QSYMM16)
#define NAME output_stage_quantize_down_fixedpoint_qsymm16
#elif defined(OUTPUT_STAGE_QUANTIZE_DOWN_FLOAT)
#define NAME output_stage_quantize_down_float
#endif

#ifdef NAME
#include "epilogue.h"

#if !(ROWS >= 1)
#error "build with -DROWS=<rows per work-item, 1 or more>"
#endif

INLINE void finish_block(const Epilogue *epilogue, __global OUT_TYPE *out, long out_step,
                         __global const int *mm, long mm_step, long top, int height, Span span,
                         int loads) {
    VEC(int) rows[ROWS];  // loading all before any store keeps more of a GPU's memory busy
    UNROLL for (int r = 0; r < ROWS; r++)
        if (r < height) rows[r] = LOAD(int, mm + r * mm_step, loads);
    const Columns columns = load_columns(epilogue, span.start, AT_MOST(span.loads, VECTOR_SIZE));
    UNROLL for (int r = 0; r < ROWS; r++) {
        if (r < height) {
            const VEC(OUT_TYPE) y = finish(epilogue, &columns, AS(uint, rows[r]), top + r);
            STORE(OUT_TYPE, y, out + r * out_step, span.stores);
        }
    }
}

KERNEL NAME(__global OUT_TYPE *out, Layout out_layout, __global const int *mm, Layout mm_layout,
            long batches, long m, long n, EPILOGUE_PARAMETERS) {
    long z = get_global_id(0);
    const Span span = shifted_block(take_digit(&z, cdiv(n, VECTOR_SIZE)), VECTOR_SIZE, n);
    const long top = take_digit(&z, cdiv(m, ROWS)) * ROWS;
    if (z >= batches) return;
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);

    __global OUT_TYPE *const to = ROW(out, z, top) + span.start;
    __global const int *const from = ROW(mm, z, top) + span.start;
    const int height = real_elements(top, ROWS, m);
    if (height == ROWS && span.stores == VECTOR_SIZE &&
        ALL_ALIGNED(VEC(OUT_TYPE), to, out_layout.row) &&
        ALL_ALIGNED(VEC(int), from, mm_layout.row)) {
        const Span whole = {span.start, WHOLE, WHOLE};
        finish_block(&epilogue, to, out_layout.row, from, mm_layout.row, top, ROWS, whole, WHOLE);
    } else {
        // In place, the second block overwrites what the first would load and then discard.
        const int loads = (__global const void *)out == mm ? span.stores : span.loads;
        finish_block(&epilogue, to, out_layout.row, from, mm_layout.row, top, height, span, loads);
    }
}
#endif
