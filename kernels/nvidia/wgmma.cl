// The product on Hopper's wgmma. ring.h has the inner loop, and nvidia.h has B's layout.
//
// A tile is 128 x 256 outputs, 16 rows to each multiplying warp. Four more warps give them their
// registers, and one work-item of those has the copy engine fill the ring.
//
// A is row-major if its rows are aligned to 16 bytes. Otherwise pack_a.cl has packed it.
//
// Leftovers: the copy engine fills what lies outside A with zeros. Up to 64 last columns take a
// narrow tile, and those tiles come last.
//
//   LOCAL_SIZE 384, VECTOR_SIZE 4; A_TYPE, B_TYPE, OUT_TYPE, ROUNDING as in dot.h and stages.h
#include "ring.h"
#include "warp_store.h"

#ifdef MM_WGMMA
#define TILE_ROWS BOX_LINES
#define NARROW 64
#define COPIER_REGISTERS 40
#define MULTIPLIER_REGISTERS 232

typedef struct {
    int z, row, panel;
    bool narrow;
} Tile;

INLINE long count_wide_panels(long n) { return (n + PANEL - NARROW - 1) / PANEL; }

INLINE Tile find_tile(long index, long wide_tiles, long m, long n) {
    const int rows = cdiv(m, TILE_ROWS);
    const int wide_panels = count_wide_panels(n);
    Tile tile;
    tile.narrow = index >= wide_tiles;
    if (tile.narrow) {
        index -= wide_tiles;
        tile.row = take_digit(&index, rows);
        tile.panel = wide_panels;
    } else {
        const long in_matrix = take_digit(&index, (long)rows * wide_panels);
        const int2 at = tile_in_band(in_matrix, rows, wide_panels);
        tile.row = at.x;
        tile.panel = at.y;
    }
    tile.z = index;
    return tile;
}

// Groups take wide tiles in turn. The last round leaves some idle, and those `takers` share the
// narrow tiles, unless they would then finish last. A group that has no more to do gets `tiles`.
INLINE long next_tile(long index, long wide_tiles, long tiles) {
    const long groups = get_num_groups(0);
    const long narrow_tiles = tiles - wide_tiles;
    if (index + groups < wide_tiles || narrow_tiles == 0) return index + groups;
    long rounds = wide_tiles;
    const long idle = groups - take_digit(&rounds, groups);
    const long takers = narrow_tiles <= 2 * idle ? idle : groups;
    if (index >= wide_tiles) return index + takers;
    if (index + groups < wide_tiles + takers) return index + groups;
    return tiles;
}

INLINE void copy_b(uint to, __global const B_TYPE *from, bool narrow, uint full) {
    if (!narrow) {
        copy_bytes(to, from, B_BYTES, full);
        return;
    }
    for (int piece = 0; piece < SLAB_PIECES; piece++) {
        copy_bytes(to + piece * NARROW * PIECE, from + piece * PANEL * PIECE, NARROW * PIECE, full);
    }
}

KERNEL mm_wgmma(PRODUCT_PARAMETERS, long a_packed, __global uchar *maps) {
    __local uint4 arena[ARENA_KB];
    Ring ring = open_ring(arena, 1);
    const long tiles = batches * cdiv(m, TILE_ROWS) * cdiv(n, PANEL);
    const long wide_tiles = batches * cdiv(m, TILE_ROWS) * count_wide_panels(n);
    const int steps = cdiv(k, SLAB_TERMS);
    __global uchar *const map = maps + MAP_BYTES * get_group_id(0);
    if (WARP == MULTIPLYING_WARPS && !a_packed) {
        const long own_batches = a_layout.batch ? batches : 1;
        make_map(map, ring.base + DRAFT, ROW(a, 0, 0), own_batches, m, k, a_layout);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (WARP >= MULTIPLYING_WARPS) {
        SET_REGISTERS("dec", COPIER_REGISTERS);
        if (get_local_id(0) > MULTIPLYING_WARPS * WARP_SIZE) return;
        for (long i = get_group_id(0); i < tiles; i = next_tile(i, wide_tiles, tiles)) {
            const Tile tile = find_tile(i, wide_tiles, m, n);
            const int columns = tile.narrow ? NARROW : PANEL;
            for (long step = 0; step < steps; step++, ring.turn++) {
                const uint slab = await_empty(ring);
                const uint full = ring.base + FULL(ring.turn);
                arrive_and_expect(full, A_BYTES + columns * SLAB_TERMS);
                __global const B_TYPE *const b_slab = ROW(b, tile.z, tile.panel) + step * B_BYTES;
                copy_b(slab + A_BYTES, b_slab, tile.narrow, full);
                if (a_packed) {
                    copy_bytes(slab, ROW(a, tile.z, tile.row) + step * A_BYTES, A_BYTES, full);
                } else {
                    const int z = a_layout.batch ? tile.z : 0;
                    copy_box(slab, map, z, tile.row * TILE_ROWS, step * SLAB_TERMS, full);
                }
            }
        }
        return;
    }

    SET_REGISTERS("inc", MULTIPLIER_REGISTERS);
    const uint scratch_at = ring.base - LOCAL_ADDRESS(arena) + SCRATCH + WARP * SCRATCH_BYTES;
    __local uint *const scratch = (__local uint *)arena + scratch_at / 4;
    const int team_top = (WARP / TEAM_WARPS) * TEAM_LINES;
    const Operand rows = a_packed ? as_pieces(TILE_ROWS, team_top) : as_box(team_top);
    for (long i = get_group_id(0); i < tiles; i = next_tile(i, wide_tiles, tiles)) {
        const Tile tile = find_tile(i, wide_tiles, m, n);
        const long top = (long)tile.row * TILE_ROWS + WARP * PART_ROWS;
        const long left = (long)tile.panel * PANEL;
        const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, tile.z);
        prefetch_columns(&epilogue, left + get_local_id(0), n);
        prefetch_row(&epilogue, top + LANE % PART_ROWS, m);
        uint sums[PARTS * PART_SUMS] = {0};
        if (tile.narrow) {
            multiply_tile(NARROW, sums, &ring, steps, rows, as_pieces(NARROW, 0), false);
        } else {
            multiply_tile(PANEL, sums, &ring, steps, rows, as_pieces(PANEL, 0), false);
        }
        store_sums(&epilogue, sums, 0, PART_COLUMNS, scratch, ROW(out, tile.z, 0), out_layout.row,
                   top, m, left, n);
    }
}
#endif
