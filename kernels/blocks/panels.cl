// Lays out the words, the scales or the zero points of weights in blocks as blocks.h describes:
//
//   panels[column / PANEL][i][column % PANEL] = columns[column][i]
//
// A work-item moves one element of `size` bytes. Columns past the last one become zeros.
#include "vectors.h"

#ifdef PACK_PANELS
KERNEL pack_panels(__global uchar *panels, __global const uchar *columns, long n, long length,
                   long size, long panel_width) {
    const long index = get_global_id(0);
    long panel = index;
    const long place = take_digit(&panel, panel_width);
    const long i = take_digit(&panel, length);
    if (panel * panel_width >= n) return;
    const long column = panel * panel_width + place;
    for (long byte = 0; byte < size; byte++)
        panels[index * size + byte] = column < n ? columns[(column * length + i) * size + byte] : 0;
}
#endif
