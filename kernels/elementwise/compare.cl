// Compares the float32 values that a and b stand for. Equals lowpcl.reference.compare.
// Stores 1 for true and 0 for false, which numpy reads as bool.
//
//   A_TYPE, B_TYPE  uchar, char or short
//   One guard for each operator: COMPARE_EQ, _NE, _GT, _GE, _LT or _LE
#include "elementwise.h"

#if !defined(A_TYPE) || !defined(B_TYPE)
#error "build with -DA_TYPE and -DB_TYPE=<uchar, char or short>"
#endif

#define TRUTH(REAL, operator) \
    CONVERT(uchar, REAL(A_TYPE, a) operator REAL(B_TYPE, b) ? SPLAT(int, 1) : SPLAT(int, 0))

#define COMPARISON(name, operator)                                                     \
    KERNEL name(OUTPUT(uchar, truth), QUANTIZED(A_TYPE, a), QUANTIZED(B_TYPE, b)) {    \
        if (is_spare(&extent)) return;                                                 \
        const Place at = locate(&extent);                                              \
        if (STREAMS(uchar, truth) && STREAMS(A_TYPE, a) && STREAMS(B_TYPE, b) &&       \
            PER_TENSOR(a) && PER_TENSOR(b))                                            \
            STORE(uchar, TRUTH(STREAMED_REAL, operator), STREAMED(truth), WHOLE);      \
        else                                                                           \
            PUT(uchar, truth, TRUTH(REAL, operator));                                  \
    }

#if defined(COMPARE_EQ)
COMPARISON(compare_eq, ==)
#elif defined(COMPARE_NE)
COMPARISON(compare_ne, !=)
#elif defined(COMPARE_GT)
COMPARISON(compare_gt, >)
#elif defined(COMPARE_GE)
COMPARISON(compare_ge, >=)
#elif defined(COMPARE_LT)
COMPARISON(compare_lt, <)
#elif defined(COMPARE_LE)
COMPARISON(compare_le, <=)
#endif
