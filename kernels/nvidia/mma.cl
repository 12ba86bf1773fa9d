// The product on NVIDIA's mma.sync, for Ampere and later. nvidia.h has the instructions and B's layout.
//
// A group of four warps computes 128 x 128 outputs, each warp 64 x 64. Slabs of 64 terms of both
// operands pass through a ring of three buffers in local memory, each [4 pieces][128 lines][16 terms].
//
// A is row-major if its rows are aligned to 16 bytes. Otherwise pack_a.cl has packed it.
//
// Leftovers: a copy reads only the real bytes of A and fills the rest with zeros.
//
//   LOCAL_SIZE 128, VECTOR_SIZE 4; A_TYPE, B_TYPE, OUT_TYPE, ROUNDING as in dot.h and stages.h
#include "warp_store.h"

#ifdef MM_MMA
#define SLABS 3
#define PIECE_BYTES (128 * 16)
#define OPERAND_BYTES (4 * PIECE_BYTES)

// The four pieces of a row of A arrive together, so they must fall in different banks.
INLINE uint a_place(int row, int piece) { return piece * PIECE_BYTES + (row ^ piece * 2) * 16; }

// Where a work-item's part of the next slab lies.
typedef struct {
    __global const A_TYPE *a_tile, *a;
    __global const B_TYPE *b;
    long row_step, piece_step, terms_left;
} Reader;

INLINE void start_copy(Reader *next, uint slab, int rows) {
    const int item = get_local_id(0);
    UNROLL for (int i = 0; i < 4; i++) {
        const int row = item / 4 + 32 * i, count = row < rows ? real_elements(0, 16, next->terms_left) : 0;
        copy_async(slab + a_place(row, item % 4), count ? next->a + 32 * i * next->row_step : next->a_tile, count);
        copy_async(slab + OPERAND_BYTES + i * PIECE_BYTES + item * 16, next->b + i * PANEL * 16, 16);
    }
    next->a += 4 * next->piece_step, next->b += 4 * PANEL * 16, next->terms_left -= 64;
}

KERNEL mm_mma(PRODUCT_PARAMETERS, long a_packed) {
    __local uint4 ring[SLABS * 2 * OPERAND_BYTES / 16];
    const uint base = LOCAL_ADDRESS(ring);
    const int item = get_local_id(0), tile_rows = cdiv(m, 128), tile_columns = cdiv(n, 128);
    long z = get_group_id(0);
    const int2 tile = tile_in_band(take_digit(&z, (long)tile_rows * tile_columns), tile_rows, tile_columns);
    const long top = tile.x * 128L, left = tile.y * 128L;
    const int steps = cdiv(k, 64), rows = real_elements(top, 128, m);

    __global const A_TYPE *const a_tile = ROW(a, z, a_packed ? tile.x : top);
    const long row_step = a_packed ? 16 : a_layout.row, piece_step = a_packed ? PIECE_BYTES : 16;
    Reader reader = {a_tile, a_tile + item / 4 * row_step + item % 4 * piece_step,
                     ROW(b, z, left / PANEL) + (left % PANEL + item) * 16, row_step, piece_step, k - item % 4 * 16};
    UNROLL for (int slab = 0; slab < SLABS - 1; slab++) {
        if (slab < steps) start_copy(&reader, base + slab * 2 * OPERAND_BYTES, rows);
        END_COPY_GROUP();
    }

    const int warp_top = WARP / 2 * 64, warp_left = WARP % 2 * 64;
    uint sums[128] = {0};
    for (int step = 0, slab = 0; step < steps; step++, slab = (slab + 1) % SLABS) {
        AWAIT_COPY_GROUPS(SLABS - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint from = base + slab * 2 * OPERAND_BYTES;
        UNROLL for (int piece = 0; piece < 4; piece += 2) {
            uint4 a_part[4], b_part[4];
            UNROLL for (int i = 0; i < 4; i++) {
                a_part[i] = load_matrices(from + a_place(warp_top + 16 * i + LANE % 16, piece + LANE / 16));
                b_part[i] = load_matrices(from + OPERAND_BYTES + (piece + LANE / 8 % 2) * PIECE_BYTES +
                                          (warp_left + 16 * i + LANE / 16 * 8 + LANE % 8) * 16);
            }
            if (piece == 0) {  // the barrier has freed the slab before this one
                if (step + SLABS - 1 < steps)
                    start_copy(&reader, base + (slab + SLABS - 1) % SLABS * 2 * OPERAND_BYTES, rows);
                END_COPY_GROUP();
            }
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < 4; j++) {
                    mma(sums + 32 * i + 8 * j, a_part[i], b_part[j].lo);
                    mma(sums + 32 * i + 8 * j + 4, a_part[i], b_part[j].hi);
                }
        }
    }

    barrier(CLK_LOCAL_MEM_FENCE);  // the ring becomes scratch
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    store_sums(&epilogue, sums, 16, 0, (__local uint *)ring + WARP * SCRATCH_BYTES / 4, ROW(out, z, 0),
               out_layout.row, top + warp_top, m, left + warp_left, n);
}
#endif
