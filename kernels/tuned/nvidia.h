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
#define TYPES ".s32." LETTER(A_TYPE) "8." LETTER(B_TYPE) "8"
#define LOCAL_ADDRESS(p) ((uint)(size_t)(p))
#define LANE ((int)get_local_id(0) % 32)
#define WARP ((int)get_local_id(0) / 32)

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

// Starts to copy `count` bytes to local memory, and fills up to 16 with zeros.
INLINE void copy_async(uint address, __global const void *p, int count) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(p), "r"(count) : "memory");
}
#define END_COPY_GROUP() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPY_GROUPS(pending) __asm__ volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// 16 bytes that are read only once, and so should not push anything out of L1.
INLINE uint4 stream(__global const void *p) {
    uint x, y, z, w;
    __asm__ volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p));
    return (uint4)(x, y, z, w);
}

INLINE void sync_warp(void) { __asm__ volatile("bar.warp.sync -1;" ::: "memory"); }

// Tiles that run at the same time should share rows of A and columns of B, which then come from
// L2. So tiles are numbered down bands of BAND rows.
#define BAND 16
INLINE int2 tile_in_band(uint index, uint tile_rows, uint tile_columns) {
    const uint first = index / (BAND * tile_columns) * BAND, within = index % (BAND * tile_columns);
    const uint height = min((uint)BAND, tile_rows - first);
    return (int2)(first + within % height, within / height);
}

// Asks for the epilogue's vectors early, so that no warp waits for them when its sums are ready.
INLINE void prefetch_columns(const Epilogue *e, long column, long n) {
    __global const int *const vectors[] = {e->column_sums, e->bias, e->b_zero_points, e->multipliers, e->shifts};
    UNROLL for (int v = 0; v < 5; v++)
        if (vectors[v] && column < n) __asm__ volatile("prefetch.global.L1 [%0];" ::"l"(vectors[v] + column));
}

// A warp finishes and stores 16 x 64 sums, held as eight results of mma.
//
// As they lie in registers, a lane has two adjacent columns out of every eight. A trip through
// SCRATCH_BYTES of local memory gives it four adjacent ones in eight rows instead: it then needs
// few columns' scales, and the warp's stores are contiguous. Rows are permuted to avoid bank conflicts.
#define SCRATCH_BYTES (16 * 64 * 4)
INLINE uint scratch_address(uint scratch, int row, int column) {
    return scratch + (row * 64 + (column ^ row % 4 * 8)) * 4;
}

INLINE uint4 read_scratch(uint scratch, int row, int column) {
    uint x, y, z, w;
    __asm__ volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(scratch_address(scratch, row, column)) : "memory");
    return (uint4)(x, y, z, w);
}

INLINE void store_sums(const Epilogue *epilogue, const uint *sums, uint scratch,
                       __global OUT_TYPE *out, long row_step, long top, long m, long left, long n) {
    const int rows = real_elements(top, 16, m), column = LANE % 16 * 4, first_row = LANE / 16;
    if (rows == 0 || left >= n) return;
    const int width = real_elements(left + column, 4, n);
    const Columns columns = load_columns(epilogue, left + column, width);
    sync_warp();
    UNROLL for (int i = 0; i < 16; i++)
        __asm__ volatile("st.shared.v2.u32 [%0], {%1, %2};" ::"r"(scratch_address(
                         scratch, LANE / 4 + i % 2 * 8, i / 2 * 8 + LANE % 4 * 2)),
                     "r"(sums[2 * i]), "r"(sums[2 * i + 1]) : "memory");
    sync_warp();

    out += (top + first_row) * row_step + left + column;
    if (rows == 16 && width == 4 && !has_row_terms(epilogue)) {  // the usual case, with no branch a row
        uint4 mine[8];
        UNROLL for (int i = 0; i < 8; i++) mine[i] = read_scratch(scratch, first_row + 2 * i, column);
        VEC(OUT_TYPE) results[8];
        UNROLL for (int i = 0; i < 8; i++) results[i] = finish_columns(epilogue, &columns, mine[i]);
        // Every second row is as well aligned as the first if the step between them is.
        if (((size_t)out / sizeof(OUT_TYPE) | 2 * row_step) % 4 == 0) {
            UNROLL for (int i = 0; i < 8; i++) STORE_ALIGNED(VEC(OUT_TYPE), results[i], out + 2 * i * row_step);
        } else {
            UNROLL for (int i = 0; i < 8; i++) vstore4(results[i], 0, out + 2 * i * row_step);
        }
    } else if (width) {
        _Pragma("unroll 1") for (int row = first_row; row < rows; row += 2, out += 2 * row_step)
            STORE(OUT_TYPE, finish(epilogue, &columns, read_scratch(scratch, row, column), top + row), out, width);
    }
}
