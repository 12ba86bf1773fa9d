// y = table[a][b] for dense bytes, where the table is nearly a rounded plane, as that of any
// addition is. Computing the plane takes a tenth of the time of looking up:
//
//   height = (a ^ a_flip) * a_slope + (b ^ b_flip) * b_slope + level      with `bits` of fraction
//   y = clamp(floor(height), low, high)
//
// The host has tried all 65,536 pairs. None overflows, and the plane is wrong only where its
// fraction is below `doubt`. There the table decides, so the bytes are those of any runtime.
#include "cpu/tile.h"

typedef struct {
    int a_flip, b_flip, a_slope, b_slope, level, bits, low, high, doubt, piece;
} Plane;

// The arguments of a launch, in order. Each work-item takes plane.piece of the `count` bytes.
typedef struct {
    __global uchar *y;
    __global const uchar *a, *b, *table;
    long count;
    Plane plane;
} PlaneLookup;

#define RUN (4 * LANES)
typedef uchar RunOfBytes __attribute__((ext_vector_type(RUN), aligned(1), may_alias));
typedef int RunOfInts __attribute__((ext_vector_type(RUN)));

INLINE RunOfInts load_run(__global const uchar *p, uchar flip) {
    return __builtin_convertvector(*(__global const RunOfBytes *)p ^ flip, RunOfInts);
}

// False if there is doubt about any of the bytes. Then it stores none.
INLINE bool compute_run(const PlaneLookup *job, long at) {
    const Plane p = job->plane;
    const RunOfInts a = load_run(job->a + at, p.a_flip);
    const RunOfInts b = load_run(job->b + at, p.b_flip);
    const RunOfInts height = a * p.a_slope + b * p.b_slope + p.level;
    const int fraction_mask = (1 << p.bits) - 1;
    if (__builtin_reduce_min(height & fraction_mask) < p.doubt) return false;
    RunOfInts y = __builtin_elementwise_max(height >> p.bits, (RunOfInts)p.low);
    y = __builtin_elementwise_min(y, (RunOfInts)p.high);
    *(__global RunOfBytes *)(job->y + at) = __builtin_convertvector(y, RunOfBytes);
    return true;
}

INLINE void look_up_piece(const PlaneLookup *job, long item) {
    const long first = item * job->plane.piece;
    const long end = first + real_elements(first, job->plane.piece, job->count);
    for (long at = first; at < end; at += RUN) {
        if (at + RUN <= end && compute_run(job, at)) continue;
        NO_UNROLL for (long i = at; i < at + real_elements(at, RUN, end); i++) {
            job->y[i] = job->table[(job->a[i] << 8) | job->b[i]];
        }
    }
}
