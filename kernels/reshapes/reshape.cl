// Packs A in M0 x K0 blocks, or B in K0 x N0 blocks, as they lie (nt) or transposed (t).
// Equals lowpcl.reference.reshape_lhs and reshape_rhs; packing.h draws the layout.
//
// One work-item moves one block. It loads only the real part, fills the rest with 0 and stores
// the block whole, so every element of the output is written, and no more than the input is read.
//
//   TYPE         uchar, or uint for float32
//   HEIGHT       rows of a block: M0 for A, K0 for B; 1 to 8, or 16
//   VECTOR_SIZE  columns of a block: K0 for A, N0 for B

#if defined(RESHAPE_LHS_NT)
#define NAME reshape_lhs_nt
#elif defined(RESHAPE_LHS_T)
#define NAME reshape_lhs_t
#elif defined(RESHAPE_RHS_NT)
#define NAME reshape_rhs_nt
#elif defined(RESHAPE_RHS_T)
#define NAME reshape_rhs_t
#endif

#ifdef NAME
#include "leftovers.h"
#include "packing.h"

#ifndef TYPE
#error "build with -DTYPE=<uchar or uint>"
#endif
#if !(HEIGHT >= 1 && HEIGHT <= 8 || HEIGHT == 16)
#error "build with -DHEIGHT=<rows of a block: 1 to 8, or 16>"
#endif

#if HEIGHT == 2 || HEIGHT == 4 || HEIGHT == 8 || HEIGHT == 16
DEFINE_ACCESS(column, TYPE, JOIN(TYPE, HEIGHT), HEIGHT)
#define STORE_COLUMN(column, p, count) store_column(JOIN(vload, HEIGHT)(0, column), p, 1, count)
#else
#define STORE_COLUMN(column, p, count) UNROLL for (int r = 0; r < HEIGHT; r++) (p)[r] = (column)[r]
#endif

#if defined(RESHAPE_LHS_NT) || defined(RESHAPE_RHS_NT)
#define RUNS HEIGHT
#define RUN VECTOR_SIZE
#else
#define TRANSPOSES
#define RUNS VECTOR_SIZE
#define RUN HEIGHT
#endif

INLINE void move_block(__global TYPE *to, long run_step, int stores, __global const TYPE *from,
                       long row_step, int height, int width) {
    VEC(TYPE) tile[HEIGHT];
    ALWAYS_UNROLL for (int r = 0; r < HEIGHT; r++)
        tile[r] = r < height ? LOAD(TYPE, from + r * row_step, width) : SPLAT(TYPE, 0);
#ifdef TRANSPOSES
    TYPE elements[HEIGHT][VECTOR_SIZE];
    UNROLL for (int r = 0; r < HEIGHT; r++) VSTORE(tile[r], elements[r]);
    UNROLL for (int c = 0; c < VECTOR_SIZE; c++) {
        TYPE column[HEIGHT];
        UNROLL for (int r = 0; r < HEIGHT; r++) column[r] = elements[r][c];
        STORE_COLUMN(column, to + c * run_step, stores);
    }
#else
    ALWAYS_UNROLL for (int r = 0; r < HEIGHT; r++) STORE(TYPE, tile[r], to + r * run_step, stores);
#endif
}

// `groups` and `k_blocks` are those of the output, which may reach past the input.
KERNEL NAME(__global TYPE *out, Layout out_layout, __global const TYPE *x, Layout x_layout,
            long batches, long rows, long columns, long groups, long k_blocks, Packing packing) {
    // Neighbouring work-items stay close together in both the input and the output.
    long z = get_global_id(0);
#if defined(RESHAPE_LHS_NT) || defined(RESHAPE_LHS_T)
    const long together = packing.interleave ? packing.group : 1;
    const long member = take_digit(&z, together);
    const long k_block = take_digit(&z, k_blocks);
    const long sets = packing.interleave ? groups : groups * packing.group;
    const long block = take_digit(&z, sets) * together + member;
    const long top = block * HEIGHT, left = k_block * VECTOR_SIZE;
#else
    const long block = take_digit(&z, groups * packing.group);
    const long k_block = take_digit(&z, k_blocks);
    const long top = k_block * HEIGHT, left = block * VECTOR_SIZE;
#endif
    if (z >= batches) return;

    const int width = real_elements(left, VECTOR_SIZE, columns);
    const int height = width ? real_elements(top, HEIGHT, rows) : 0;
    const PackedBlock packed = find_block(block, RUNS, RUN, packing);
    __global TYPE *const to = ROW(out, z, packed.row) + packed.start + k_block * packed.k_step;
    __global const TYPE *const from = ROW(x, z, top) + left;

    bool whole = height == HEIGHT && width == VECTOR_SIZE;
    if (ON_GPU)  // a CPU moves whole vectors at any address
        whole = whole && ALL_ALIGNED(TYPE[RUN], to, packed.run_step) &&
                ALL_ALIGNED(VEC(TYPE), from, x_layout.row);
    if (whole)
        move_block(to, packed.run_step, WHOLE, from, x_layout.row, HEIGHT, WHOLE);
    else
        move_block(to, packed.run_step, RUN, from, x_layout.row, height, width);
}
#endif
