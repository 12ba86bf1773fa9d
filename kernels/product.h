// What all matrix products share: out[z] = epilogue(a[z] @ b[z]), for m x k times k x n.
// Each equals lowpcl.reference.matmul. Sums are unsigned, so they wrap and never overflow.
#include "dot.h"
#include "epilogue.h"

#define PRODUCT_PARAMETERS                                                                 \
    __global OUT_TYPE *out, Layout out_layout, __global const A_TYPE *a, Layout a_layout,  \
    __global const B_TYPE *b, Layout b_layout, long batches, long m, long n, long k,       \
    EPILOGUE_PARAMETERS
