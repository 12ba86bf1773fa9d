// A lookup in a table that is nearly a plane. plane.h has the formula, and cpu/tile.h the options.
// Each work-item takes a `share` of the `count` bytes.
#ifdef LOOK_UP_PLANE
#include "plane_runs.h"

KERNEL look_up_plane(__global uchar *y, __global const uchar *a, RESIDUAL_PARAMETERS, long count,
                     long share) {
    const Residual b = {RESIDUAL_ARGUMENTS};
    const long first = get_global_id(0) * share;
    look_up_runs(y, a, &b, first, first + real_elements(first, share, count));
}
#endif
