// A lookup in a table that is nearly a plane. plane.h has the work, and cpu/tile.h the options.
#ifdef LOOK_UP_PLANE
#include "plane.h"

KERNEL look_up_plane(__global uchar *y, __global const uchar *a, __global const uchar *b,
                     __global const uchar *table, long count, Plane plane) {
    const PlaneLookup job = {y, a, b, table, count, plane};
    look_up_piece(&job, get_global_id(0));
}
#endif
