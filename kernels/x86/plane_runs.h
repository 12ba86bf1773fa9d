// The lookup of plane.h on dense bytes, four registers of ints at a time.
#include "cpu/tile.h"
#include "plane.h"

#define RUN (4 * LANES)
typedef uchar RunOfBytes __attribute__((ext_vector_type(RUN), aligned(1), may_alias));
typedef int RunOfInts __attribute__((ext_vector_type(RUN)));

INLINE RunOfInts load_run(__global const uchar *p, uchar flip) {
    return __builtin_convertvector(*(__global const RunOfBytes *)p ^ flip, RunOfInts);
}

// False if there is doubt about any of the bytes. Then it stores none, since y may be a.
INLINE bool compute_run(__global uchar *y, __global const uchar *a, __global const uchar *b,
                        Plane p) {
    const RunOfInts height =
        load_run(a, p.a_flip) * p.a_slope + load_run(b, p.b_flip) * p.b_slope + p.level;
    const int fraction_mask = (1 << p.bits) - 1;
    if (__builtin_reduce_min(height & fraction_mask) < p.doubt) return false;
    RunOfInts whole = __builtin_elementwise_max(height >> p.bits, (RunOfInts)p.low);
    whole = __builtin_elementwise_min(whole, (RunOfInts)p.high);
    *(__global RunOfBytes *)y = __builtin_convertvector(whole, RunOfBytes);
    return true;
}

// Elements [first, end) of y, from those of a and of the residual.
OUT_OF_LINE void look_up_runs(__global uchar *y, __global const uchar *a, const Residual *residual,
                              long first, long end) {
    const Residual r = *residual;
    NO_UNROLL for (long at = first; at < end; at += RUN) {
        if (at + RUN <= end && compute_run(y + at, a + at, r.b + at, r.plane)) continue;
        NO_UNROLL for (long i = at; i < at + real_elements(at, RUN, end); i++) {
            y[i] = r.table[(a[i] << 8) | r.b[i]];
        }
    }
}
