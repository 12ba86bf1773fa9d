// Element-wise kernels that end in an output stage with one multiplier.
//
//   add      y = stage(term(a) + term(b)). Equals lowpcl.reference.add.
//   rescale  y = saturate(stage(a + bias)). Ends a mean, and a model's QUANTIZE of integers.
//
//   A_TYPE, B_TYPE, Y_TYPE  uchar or char; rescale has no B_TYPE, and also reads int
//   OUT_TYPE, ROUNDING      as in stages.h
#include "elementwise.h"
#include "epilogue.h"

#if !defined(A_TYPE) || !defined(Y_TYPE) || (defined(ADD) && !defined(B_TYPE))
#error "build with -DA_TYPE, -DY_TYPE and, for add, -DB_TYPE=<uchar or char>"
#endif

INLINE VEC(Y_TYPE) staged(const Epilogue *epilogue, VEC(int) acc) {
    const Columns columns = load_columns(epilogue, 0, VECTOR_SIZE);
    return NARROW(Y_TYPE, finish_columns(epilogue, &columns, AS(uint, acc)));
}

#ifdef ADD
// As lowpcl.core.layers.Term. |x| <= 255 and left <= 22, and each result is below 2^29 in size.
typedef struct {
    int zero_point, left, multiplier, right, floor;
} Term;

INLINE VEC(int) term(VEC(int) x, Term t) {
    const VEC(int) high = doubling_high_mul((x - t.zero_point) * (1 << t.left), SPLAT(int, t.multiplier));
    return t.floor ? high >> t.right : rounding_shift(high, SPLAT(int, t.right));
}

KERNEL add(OUTPUT(Y_TYPE, y), INPUT(A_TYPE, a), INPUT(B_TYPE, b), Term a_term, Term b_term,
           EPILOGUE_PARAMETERS) {
    LOCATE;
    DECLARE_EPILOGUE(0);
    const VEC(int) left = term(CONVERT(int, GET(A_TYPE, a)), a_term);
    PUT(Y_TYPE, y, staged(&epilogue, left + term(CONVERT(int, GET(B_TYPE, b)), b_term)));
}
#endif

#ifdef RESCALE
KERNEL rescale(OUTPUT(Y_TYPE, y), INPUT(A_TYPE, a), long addend, EPILOGUE_PARAMETERS) {
    LOCATE;
    DECLARE_EPILOGUE(0);
    PUT(Y_TYPE, y, staged(&epilogue, wrapping_add(CONVERT(int, GET(A_TYPE, a)), SPLAT(int, addend))));
}
#endif
