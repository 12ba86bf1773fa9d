// The product on NVIDIA's mma.sync, since Ampere. nvidia.h has the instructions and B's layout.
//
// A group of four warps computes 128 x 128 outputs, each warp 64 x 64. Slabs of 64 terms of both
// operands pass through a ring of three buffers in local memory. In a buffer, each operand is
// [4 pieces][128 lines][16 terms].
//
// A is row-major if its rows are aligned to 16 bytes. Otherwise pack_a.cl has packed it.
//
// Leftovers: a copy reads only the real bytes of A and fills the rest with zeros.
//
//   LOCAL_SIZE 128, VECTOR_SIZE 4; A_TYPE, B_TYPE, OUT_TYPE, ROUNDING as in dot.h and stages.h
#include "warp_store.h"

#ifdef MM_MMA
#define TILE 128      // a group's rows, and its columns
#define WARP_TILE 64  // a warp's
#define SLABS 3
#define SLAB_TERMS 64
#define SLAB_PIECES (SLAB_TERMS / PIECE)
#define PIECE_BYTES (TILE * PIECE)
#define OPERAND_BYTES (SLAB_PIECES * PIECE_BYTES)
#define SLAB_BYTES (2 * OPERAND_BYTES)
#define ROWS_AT_ONCE (LOCAL_SIZE / SLAB_PIECES)  // that the group copies of A

// The four pieces of a row of A arrive together, so they must fall in different banks.
INLINE uint a_place(int row, int piece) {
    return piece * PIECE_BYTES + (row ^ (piece * 2)) * PIECE;
}

INLINE uint b_place(int column, int piece) {
    return OPERAND_BYTES + piece * PIECE_BYTES + column * PIECE;
}

// Where a work-item's part of the next slab lies.
typedef struct {
    __global const A_TYPE *a_tile, *a;
    __global const B_TYPE *b;
    long row_step, piece_step, terms_left;
} Reader;

INLINE void start_copy(Reader *next, uint slab, int rows) {
    const int item = get_local_id(0);
    UNROLL for (int i = 0; i < SLAB_PIECES; i++) {
        const int row = item / SLAB_PIECES + ROWS_AT_ONCE * i;
        const int count = row < rows ? real_elements(0, PIECE, next->terms_left) : 0;
        __global const A_TYPE *const a = next->a + ROWS_AT_ONCE * i * next->row_step;
        // Even a copy of no bytes needs an address inside A.
        copy_async(slab + a_place(row, item % SLAB_PIECES), count ? a : next->a_tile, count);
        copy_async(slab + b_place(item, i), next->b + i * PANEL * PIECE, PIECE);
    }
    next->a += SLAB_PIECES * next->piece_step;
    next->b += SLAB_TERMS * PANEL;
    next->terms_left -= SLAB_TERMS;
}

// A warp's 64 lines of each operand, for two pieces of terms, in four blocks of 16 lines.
typedef struct {
    uint4 a[4], b[4];
} Blocks;

INLINE void load_blocks(Blocks *blocks, uint slab, int top, int left, int piece) {
    UNROLL for (int i = 0; i < 4; i++) {
        const int row = top + 16 * i + LANE % 16;
        const int column = left + 16 * i + (LANE / 16) * 8 + LANE % 8;
        blocks->a[i] = load_matrices(slab + a_place(row, piece + LANE / 16));
        blocks->b[i] = load_matrices(slab + b_place(column, piece + (LANE / 8) % 2));
    }
}

INLINE void multiply_blocks(uint *sums, const Blocks *blocks) {
    UNROLL for (int i = 0; i < PARTS; i++) {
        UNROLL for (int j = 0; j < 4; j++) {
            mma(sums + PART_SUMS * i + 8 * j, blocks->a[i], blocks->b[j].lo);
            mma(sums + PART_SUMS * i + 8 * j + 4, blocks->a[i], blocks->b[j].hi);
        }
    }
}

KERNEL mm_mma(PRODUCT_PARAMETERS, long a_packed) {
    __local uint4 ring[SLABS * SLAB_BYTES / sizeof(uint4)];
    const uint base = LOCAL_ADDRESS(ring);
    const int item = get_local_id(0);
    const int tile_rows = cdiv(m, TILE), tile_columns = cdiv(n, TILE);
    long z = get_group_id(0);
    const long in_matrix = take_digit(&z, (long)tile_rows * tile_columns);
    const int2 tile = tile_in_band(in_matrix, tile_rows, tile_columns);
    const long top = (long)tile.x * TILE, left = (long)tile.y * TILE;
    const int steps = cdiv(k, SLAB_TERMS);
    const int rows = real_elements(top, TILE, m);

    Reader reader;
    reader.a_tile = ROW(a, z, a_packed ? tile.x : top);
    reader.row_step = a_packed ? PIECE : a_layout.row;
    reader.piece_step = a_packed ? PIECE_BYTES : PIECE;
    reader.a = reader.a_tile + (item / SLAB_PIECES) * reader.row_step +
               (item % SLAB_PIECES) * reader.piece_step;
    reader.b = ROW(b, z, left / PANEL) + (left % PANEL + item) * PIECE;
    reader.terms_left = k - (item % SLAB_PIECES) * PIECE;
    UNROLL for (int slab = 0; slab < SLABS - 1; slab++) {
        if (slab < steps) start_copy(&reader, base + slab * SLAB_BYTES, rows);
        END_COPY_GROUP();
    }

    const int warp_top = (WARP / 2) * WARP_TILE, warp_left = (WARP % 2) * WARP_TILE;
    uint sums[PARTS * PART_SUMS] = {0};
    for (int step = 0, slab = 0; step < steps; step++, slab = (slab + 1) % SLABS) {
        AWAIT_COPY_GROUPS(SLABS - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int piece = 0; piece < SLAB_PIECES; piece += 2) {
            Blocks blocks;
            load_blocks(&blocks, base + slab * SLAB_BYTES, warp_top, warp_left, piece);
            if (piece == 0) {  // the barrier has freed the slab before this one
                const uint freed = base + ((slab + SLABS - 1) % SLABS) * SLAB_BYTES;
                if (step + SLABS - 1 < steps) start_copy(&reader, freed, rows);
                END_COPY_GROUP();
            }
            multiply_blocks(sums, &blocks);
        }
    }

    barrier(CLK_LOCAL_MEM_FENCE);  // the ring becomes scratch
    __local uint *const scratch = (__local uint *)ring + WARP * SCRATCH_BYTES / 4;
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, z);
    store_sums(&epilogue, sums, PART_ROWS, 0, scratch, ROW(out, z, 0), out_layout.row,
               top + warp_top, m, left + warp_left, n);
}
#endif
