// What the three portable products share. One work-item computes M0 x N0 outputs, K0 terms a step.
//
//   M0           1 to 8
//   VECTOR_SIZE  N0: 2, 3, 4, 8 or 16
//   K0           2, 3, 4, 8 or 16
//   A_TYPE, B_TYPE, OUT_TYPE, ROUNDING  as in dot.h and stages.h
#include "packing.h"
#include "product.h"

#if !(M0 >= 1 && M0 <= 8)
#error "build with -DM0=<1 to 8>"
#endif
#if !(K0 >= 2 && K0 <= 4 || K0 == 8 || K0 == 16)
#error "build with -DK0=<2, 3, 4, 8 or 16>"
#endif
#define N0 VECTOR_SIZE

#define A_RUN JOIN(A_TYPE, K0)
#define B_RUN JOIN(B_TYPE, K0)
DEFINE_ACCESS(a_run, A_TYPE, A_RUN, K0)
DEFINE_ACCESS(b_run, B_TYPE, B_RUN, K0)

// sum + a . b, over K0 terms.
INLINE uint add_dot(uint sum, A_RUN a, B_RUN b) {
#if K0 == 2
    return sum + (uint)(a.x * b.x + a.y * b.y);
#elif K0 == 3
    return sum + (uint)(a.x * b.x + a.y * b.y + a.z * b.z);
#elif K0 == 4
    return add_dot4(sum, as_uint(a), as_uint(b));
#elif K0 == 8
    return add_dot4(add_dot4(sum, as_uint2(a).x, as_uint2(b).x), as_uint2(a).y, as_uint2(b).y);
#else
    return total4(dot16((uint4)(sum, 0, 0, 0), as_uint4(a), as_uint4(b), A_SIGNED, B_SIGNED));
#endif
}

// One step of K against a transposed block of B, whose runs are its columns.
INLINE void add_block(uint sums[M0][N0], const A_RUN a[M0], __global const B_TYPE *b,
                      long run_step) {
    UNROLL for (int j = 0; j < N0; j++) {
        const B_RUN column = load_b_run(b + j * run_step, 1, K0);
        UNROLL for (int r = 0; r < M0; r++) sums[r][j] = add_dot(sums[r][j], a[r], column);
    }
}

// Finishes and stores the first `height` rows and `width` columns of a tile.
INLINE void store_tile(const Epilogue *epilogue, uint sums[M0][N0], __global OUT_TYPE *corner,
                       long row_step, long top, int height, long left, int width) {
    const Columns columns = load_columns(epilogue, left, width);
    UNROLL for (int r = 0; r < M0; r++) {
        if (r < height) {
            const VEC(OUT_TYPE) y = finish(epilogue, &columns, VLOAD(sums[r]), top + r);
            STORE(OUT_TYPE, y, corner + r * row_step, width);
        }
    }
}
