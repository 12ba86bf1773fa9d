// Packs an A whose rows are not aligned to 16 bytes, for the NVIDIA products, as
// [m / 128][k / 16][128][16], zero-filled to multiples of 128. Equals reshape_lhs(a, 8, 16, 16),
// which would have to read such rows byte by byte.
//
// One work-item moves one piece of 16 bytes. A warp takes 8 rows of 4 pieces, so that it both reads
// and writes whole sectors. Leftovers: the first and last pieces of a row come from partial loads.
//
//   VECTOR_SIZE  16
#include "leftovers.h"

#if VECTOR_SIZE != 16
#error "build with -DVECTOR_SIZE=16"
#endif

#ifdef PACK_A
// Cuts 16 bytes out of the 32 aligned ones around them, which the caller knows to be in the row.
INLINE uint4 load_unaligned(__global const uchar *p) {
    const uint skip = (size_t)p % 16;
    __global const uint4 *const around = (__global const uint4 *)(p - skip);
    uint4 low = around[0], high = around[1];
    if (skip & 8) low = (uint4)(low.z, low.w, high.x, high.y), high.x = high.z, high.y = high.w;
    if (skip & 4) low = (uint4)(low.y, low.z, low.w, high.x), high.x = high.y;
    return convert_uint4(upsample((uint4)(low.y, low.z, low.w, high.x), low) >> skip % 4 * 8);
}

KERNEL pack_a(__global uchar *out, Layout out_layout, __global const uchar *a, Layout a_layout,
              long batches, long m, long k) {
    long z = get_global_id(0);
    const int line = take_digit(&z, 8);
    const long left = take_digit(&z, cdiv(k, 128) * 8) * 16, row = take_digit(&z, cdiv(m, 128) * 16) * 8 + line;
    if (z >= batches) return;
    *(__global uint4 *)(ROW(out, z, row / 128) + left * 128 + row % 128 * 16) = row < m && left > 0 && left + 32 <= k
        ? load_unaligned(ROW(a, z, row) + left)
        : as_uint4(LOAD(uchar, ROW(a, z, row) + left, row < m ? real_elements(left, 16, k) : 0));
}
#endif
