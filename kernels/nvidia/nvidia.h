// All that is particular to NVIDIA's tensor cores since Ampere, as inline PTX. hopper.h adds to it.
//
// The GPU products share one layout of B, in panels of 256 columns and pieces of 16 terms:
// [n / 256][k / 16][256][16], with K zero-filled to a multiple of 128.
// Local memory is addressed by the low 32 bits of its pointers.
#include "product.h"

#ifndef NVIDIA
#error "this kernel needs an NVIDIA GPU, and -DNVIDIA"
#endif

#define PANEL 256
#define PIECE 16  // terms, and so bytes
#define WARP_SIZE 32
#define CACHE_LINE 128
#define TYPES ".s32." LETTER(A_TYPE) "8." LETTER(B_TYPE) "8"
#define LOCAL_ADDRESS(p) ((uint)(size_t)(p))
#define LANE ((int)(get_local_id(0) % WARP_SIZE))
#define WARP ((int)(get_local_id(0) / WARP_SIZE))

// sums (16 x 8) += a (16 x 32) times b (32 x 8). Lane l holds rows l / 4 and l / 4 + 8 of the
// sums, and columns 2 * (l % 4) and the next.
INLINE void mma(uint *sums, uint4 a, uint2 b) {
    __asm__ volatile("mma.sync.aligned.m16n8k32.row.col" TYPES ".s32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Four matrices of 8 rows x 16 bytes, spread over the lanes as mma wants. Each lane names one row.
INLINE uint4 load_matrices(uint address) {
    uint x, y, z, w;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
    return (uint4)(x, y, z, w);
}

INLINE uint4 load_local(uint address) {
    uint x, y, z, w;
    __asm__ volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
    return (uint4)(x, y, z, w);
}

// Starts to copy `count` bytes to local memory, and fills up to 16 with zeros.
INLINE void copy_async(uint address, __global const void *p, int count) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"(address), "l"(p), "r"(count) : "memory");
}
// The same for 16 bytes that are soon read again, and so should stay in L1.
INLINE void copy_cached(uint address, __global const void *p) {
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16;"
                     :: "r"(address), "l"(p) : "memory");
}
#define END_COPY_GROUP() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPY_GROUPS(pending) \
    __asm__ volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// 16 bytes that are read only once, and so should not push anything out of L1.
INLINE uint4 stream(__global const void *p) {
    uint x, y, z, w;
    __asm__ volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p));
    return (uint4)(x, y, z, w);
}

// Asks for the cache line around p.
#define PREFETCH(cache, p) __asm__ volatile("prefetch.global." #cache " [%0];" ::"l"(p))

INLINE void sync_warp(void) { __asm__ volatile("bar.warp.sync -1;" ::: "memory"); }

// The value that another lane of the warp has.
INLINE uint from_lane(uint value, int lane) {
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(lane));
    return value;
}

INLINE bool in_all_lanes(int truth) {
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.all.pred p, p, -1; "
                     "selp.u32 %0, 1, 0, p; }" : "+r"(truth));
    return truth;
}

// The lowest byte of each, in order.
INLINE uint low_bytes(uint x, uint y, uint z, uint w) {
    return pick_bytes(pick_bytes(x, y, 0x40), pick_bytes(z, w, 0x40), 0x5410);
}

// Tiles that run at the same time should share rows of A and columns of B, which then come from
// L2. So tiles are numbered down bands of BAND rows.
#define BAND 16
INLINE int2 tile_in_band(uint index, uint tile_rows, uint tile_columns) {
    const uint first = index / (BAND * tile_columns) * BAND;
    const uint within = index % (BAND * tile_columns);
    const uint height = min((uint)BAND, tile_rows - first);
    return (int2)(first + within % height, within / height);
}

// Asks for the epilogue's vectors early, so that no warp waits for them when its sums are ready.
INLINE void prefetch_columns(const Epilogue *e, long column, long n) {
    __global const int *const vectors[] = {
        e->column_sums, e->bias, e->b_zero_points, e->multipliers, e->shifts};
    UNROLL for (int v = 0; v < 5; v++)
        if (vectors[v] && column < n) PREFETCH(L1, vectors[v] + column);
}
INLINE void prefetch_row(const Epilogue *e, long row, long m) {
    if (GIVES_REALS && e->row_scales && row < m) PREFETCH(L1, e->row_scales + row);
}
