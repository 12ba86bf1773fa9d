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
#define LANE ((int)(get_local_id(0) % 32))
#define WARP ((int)(get_local_id(0) / 32))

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

// A warp finishes its sums 16 x 64 at a time: eight results of mma, a "part".
//
// As they lie in registers, a lane has two adjacent columns out of every eight. A trip through
// SCRATCH_BYTES of local memory gives it four adjacent ones in eight rows instead: it then needs
// few columns' scales, and the warp's stores are contiguous. Rows are permuted to avoid bank conflicts.
#define SCRATCH_BYTES (16 * 64 * 4)
INLINE __local uint *in_scratch(__local uint *scratch, int row, int column) {
    return scratch + row * 64 + (column ^ row % 4 * 8);
}
#define FOUR_IN_SCRATCH(row) (*(__local uint4 *)in_scratch(scratch, row, column))

INLINE void store_part(const Epilogue *epilogue, const Columns *columns, __local uint *scratch,
                       __global OUT_TYPE *corner, long row_step, long top, int rows, int width) {
    const int column = LANE % 16 * 4, first_row = LANE / 16;
    if (has_row_terms(epilogue))
        _Pragma("unroll 1") for (int row = first_row; row < rows; row += 2)
            FOUR_IN_SCRATCH(row) = add_row_terms(epilogue, columns, FOUR_IN_SCRATCH(row), top + row);
    VEC(OUT_TYPE) results[8];
    UNROLL for (int i = 0; i < 8; i++) results[i] = finish_columns(epilogue, columns, FOUR_IN_SCRATCH(first_row + 2 * i));

    if (rows == 16 && width == 64 && ALL_ALIGNED(VEC(OUT_TYPE), corner, row_step)) {
        corner += first_row * row_step + column;
        UNROLL for (int i = 0; i < 8; i++) STORE(OUT_TYPE, results[i], corner + 2 * i * row_step, WHOLE);
        return;
    }
    // Edges and odd addresses: one more trip, so that neighbouring lanes store neighbouring elements.
    UNROLL for (int i = 0; i < 8; i++) FOUR_IN_SCRATCH(first_row + 2 * i) = convert_uint4(results[i]);
    sync_warp();
    _Pragma("unroll 4") for (int row = 0; row < rows; row++)
        UNROLL for (int j = LANE; j < 64; j += 32)
            if (j < width) corner[row * row_step + j] = as_int(*in_scratch(scratch, row, j));
}

// Hidden from the compiler, which would turn the condition into an index, and keep the sums in memory.
INLINE void put_pair_if(bool wanted, __local uint *p, const uint *pair) {
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.shared.v2.u32 [%0], {%1, %2}; }" ::
                     "r"(LOCAL_ADDRESS(p)), "r"(pair[0]), "r"(pair[1]), "r"((int)wanted) : "memory");
}

// Stores four parts, each `down` rows and `right` columns from the one before. The loop is not
// unrolled: four copies of it would not fit the instruction cache.
INLINE void store_sums(const Epilogue *epilogue, const uint *sums, int down, int right, __local uint *scratch,
                       __global OUT_TYPE *out, long row_step, long top, long m, long left, long n) {
    _Pragma("unroll 1") for (int part = 0; part < 4 && top < m && left < n; part++, top += down, left += right) {
        const int width = real_elements(left, 64, n), column = LANE % 16 * 4;
        const Columns columns = width == 64 && ALL_ALIGNED(int4, epilogue->bias, 0) && ALL_ALIGNED(int4, epilogue->column_sums, 0)
            ? load_columns(epilogue, left + column, WHOLE)
            : load_columns(epilogue, left + column, real_elements(column, 4, width));
        sync_warp();
        UNROLL for (int p = 0; p < 4; p++)
            UNROLL for (int i = 0; i < 16; i++)
                put_pair_if(p == part, in_scratch(scratch, LANE / 4 + i % 2 * 8, i / 2 * 8 + LANE % 4 * 2),
                            sums + 32 * p + 2 * i);
        sync_warp();
        store_part(epilogue, &columns, scratch, out + top * row_step + left, row_step, top,
                   real_elements(top, 16, m), width);
    }
}
