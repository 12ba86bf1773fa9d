// All that follows a raw product mm. Equals lowpcl.reference.offset_contribution.
//
//   acc[i, n] = mm[i, n] + bias[n] - za[i] * (column_sums[n] - K * zb[n]) - zb[n] * row_sums[i]
//   out[i, n] = stage(acc[i, n])
//
// Everything is unsigned and so modulo 2^32: acc is right whenever it fits int32, even if mm or a
// term does not. A kernel loads its columns' values once, and then finishes any number of rows.
#include "stages.h"

// A vector that is not needed is a null pointer. Its scalar then stands for every element, and a
// missing sum or bias is 0. So no zero point, scale or bias needs a build of its own.
// Keep it free of padding, with which NVIDIA's compiler copies it to slow memory.
typedef struct {
    long row_sums_offset, row_sums_batch, column_sums_offset, column_sums_batch;
    int bias_offset, k, a_zero_point, b_zero_point, multiplier, shift;
    Output output;
} EpilogueScalars;

#define EPILOGUE_PARAMETERS                                                         \
    __global const int *row_sums, __global const int *column_sums,                  \
    __global const int *bias, __global const int *a_zero_points,                    \
    __global const int *b_zero_points, __global const int *multipliers,             \
    __global const int *shifts, __global const float *row_scales, EpilogueScalars scalars
#define EPILOGUE_ARGUMENTS                                                          \
    row_sums, column_sums, bias, a_zero_points, b_zero_points, multipliers, shifts, \
    row_scales, scalars

typedef struct {
    __global const int *row_sums, *column_sums, *bias;
    __global const int *a_zero_points, *b_zero_points, *multipliers, *shifts;
    __global const float *row_scales;
    EpilogueScalars scalars;
} Epilogue;

// For matrix z of the batch. A kernel that takes EPILOGUE_PARAMETERS passes EPILOGUE_ARGUMENTS.
INLINE Epilogue epilogue_of(EPILOGUE_PARAMETERS, long z) {
    const Epilogue epilogue = {
        row_sums ? row_sums + scalars.row_sums_offset + z * scalars.row_sums_batch : 0,
        column_sums ? column_sums + scalars.column_sums_offset + z * scalars.column_sums_batch : 0,
        bias ? bias + scalars.bias_offset : 0,
        a_zero_points, b_zero_points, multipliers, shifts, row_scales, scalars};
    return epilogue;
}

typedef struct {
    VEC(uint) common;  // all the terms that are the same in every row
    VEC(uint) centred_sums, b_zero_points;
    Scale scale;
} Columns;

INLINE VEC(int) vector_or_scalar(__global const int *vector, int scalar, long start, int count) {
    return vector ? LOAD(int, vector + start, count) : SPLAT(int, scalar);
}

INLINE Columns load_columns(const Epilogue *e, long start, int count) {
    Columns c;
    c.b_zero_points =
        AS(uint, vector_or_scalar(e->b_zero_points, e->scalars.b_zero_point, start, count));
    c.centred_sums = AS(uint, vector_or_scalar(e->column_sums, 0, start, count)) -
                     (uint)e->scalars.k * c.b_zero_points;
    c.common = AS(uint, vector_or_scalar(e->bias, 0, start, count)) -
                 (uint)e->scalars.a_zero_point * c.centred_sums;
    c.scale.multiplier = vector_or_scalar(e->multipliers, e->scalars.multiplier, start, count);
    c.scale.shift = vector_or_scalar(e->shifts, e->scalars.shift, start, count);
    return c;
}

// The terms that differ from row to row. Most networks have none, and a kernel may skip this then.
INLINE bool has_row_terms(const Epilogue *e) { return e->a_zero_points || e->row_sums; }

INLINE VEC(uint) add_row_terms(const Epilogue *e, const Columns *c, VEC(uint) mm, long row) {
    if (e->a_zero_points) mm -= (uint)e->a_zero_points[row] * c->centred_sums;
    if (e->row_sums) mm -= (uint)e->row_sums[row] * c->b_zero_points;
    return mm;
}

INLINE VEC(int) finish_columns(const Epilogue *e, const Columns *c, VEC(uint) sums) {
    return apply_stage(AS(int, sums + c->common), c->scale, e->scalars.output);
}

// A float result may have a scale for each row.
INLINE Output output_of_row(const Epilogue *e, long row) {
    Output output = e->scalars.output;
    if (GIVES_REALS && e->row_scales) output.before = e->row_scales[row];
    return output;
}

INLINE VEC(OUT_TYPE) finish(const Epilogue *e, const Columns *c, VEC(uint) mm, long row) {
    const VEC(int) acc = AS(int, add_row_terms(e, c, mm, row) + c->common);
    return CONVERT(OUT_TYPE, apply_stage(acc, c->scale, output_of_row(e, row)));
}
