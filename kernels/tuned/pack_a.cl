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
#define PIECE VECTOR_SIZE
#define BLOCK_ROWS 128
#define BLOCK_TERMS 128
#define WARP_ROWS 8

// Cuts 16 bytes out of the 32 aligned ones around them, which the caller knows to be in the row.
INLINE uint4 load_unaligned(__global const uchar *p) {
    const uint skip = (size_t)p % PIECE;
    __global const uint4 *const around = (__global const uint4 *)(p - skip);
    uint4 low = around[0], high = around[1];
    if (skip & 8) {
        low = (uint4)(low.z, low.w, high.x, high.y);
        high.xy = high.zw;
    }
    if (skip & 4) {
        low = (uint4)(low.y, low.z, low.w, high.x);
        high.x = high.y;
    }
    const ulong4 word_pairs = upsample((uint4)(low.y, low.z, low.w, high.x), low);
    return convert_uint4(word_pairs >> ((skip % 4) * 8));
}

KERNEL pack_a(__global uchar *out, Layout out_layout, __global const uchar *a, Layout a_layout,
              long batches, long m, long k) {
    long z = get_global_id(0);
    const int line = take_digit(&z, WARP_ROWS);
    const long left = take_digit(&z, cdiv(k, BLOCK_TERMS) * (BLOCK_TERMS / PIECE)) * PIECE;
    const long top = take_digit(&z, cdiv(m, BLOCK_ROWS) * (BLOCK_ROWS / WARP_ROWS)) * WARP_ROWS;
    const long row = top + line;
    if (z >= batches) return;

    __global const uchar *const from = ROW(a, z, row) + left;
    uint4 piece;
    if (row < m && left > 0 && left + 2 * PIECE <= k) piece = load_unaligned(from);
    else piece = as_uint4(LOAD(uchar, from, row < m ? real_elements(left, PIECE, k) : 0));
    __global uchar *const block_row = ROW(out, z, row / BLOCK_ROWS);
    *(__global uint4 *)(block_row + left * BLOCK_ROWS + (row % BLOCK_ROWS) * PIECE) = piece;
}
#endif
