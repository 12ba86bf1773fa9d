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
#define NARROW 64
#define WIDE_PANELS ((n + PANEL - NARROW - 1) / PANEL)

typedef struct {
    int z, row, panel;
    bool narrow;
} Tile;

INLINE Tile find_tile(long index, long wide_tiles, long m, long n) {
    const int rows = cdiv(m, 128), wide_panels = WIDE_PANELS;
    Tile tile;
    tile.narrow = index >= wide_tiles;
    if (tile.narrow) index -= wide_tiles;
    const int2 at = tile.narrow
        ? (int2)(take_digit(&index, rows), wide_panels)
        : tile_in_band(take_digit(&index, (long)rows * wide_panels), rows, wide_panels);
    tile.z = index, tile.row = at.x, tile.panel = at.y;
    return tile;
}

// Groups take wide tiles in turn. The last round leaves some idle, and those `takers` share the
// narrow tiles, unless they would then finish last.
INLINE long next_tile(long index, long wide_tiles, long tiles) {
    const long groups = get_num_groups(0);
    if (index + groups < wide_tiles || tiles == wide_tiles) return index + groups;
    long rounds = wide_tiles;
    const long idle = groups - take_digit(&rounds, groups), takers = tiles - wide_tiles <= 2 * idle ? idle : groups;
    return index >= wide_tiles ? index + takers : index + groups < wide_tiles + takers ? index + groups : tiles;
}

KERNEL mm_wgmma(PRODUCT_PARAMETERS, long a_packed, __global uchar *maps) {
    __local uint4 arena[ARENA_KB];
    Ring ring = open_ring(arena, 1);
    const long tiles = batches * cdiv(m, 128) * cdiv(n, PANEL), wide_tiles = batches * cdiv(m, 128) * WIDE_PANELS;
    const int steps = cdiv(k, 128);
    __global uchar *const map = maps + 128 * get_group_id(0);
    if (WARP == MULTIPLYING_WARPS && !a_packed)
        make_map(map, ring.base + DRAFT, ROW(a, 0, 0), a_layout.batch ? batches : 1, m, k, a_layout);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (WARP >= MULTIPLYING_WARPS) {
        SET_REGISTERS("dec", 40);
        if (get_local_id(0) > MULTIPLYING_WARPS * 32) return;
        for (long index = get_group_id(0); index < tiles; index = next_tile(index, wide_tiles, tiles)) {
            const Tile tile = find_tile(index, wide_tiles, m, n);
            for (long step = 0; step < steps; step++, ring.turn++) {
                const uint slab = await_empty(ring), full = ring.base + FULL(ring.turn);
                arrive_and_expect(full, A_BYTES + (tile.narrow ? NARROW : PANEL) * 128);
                __global const B_TYPE *const b_slab = ROW(b, tile.z, tile.panel) + step * PANEL * 128;
                if (!tile.narrow) copy_bytes(slab + A_BYTES, b_slab, PANEL * 128, full);
                else
                    for (int piece = 0; piece < 8; piece++)
                        copy_bytes(slab + A_BYTES + piece * NARROW * 16, b_slab + piece * PANEL * 16, NARROW * 16, full);
                if (a_packed) copy_bytes(slab, ROW(a, tile.z, tile.row) + step * A_BYTES, A_BYTES, full);
                else copy_box(slab, map, a_layout.batch ? tile.z : 0, tile.row * 128, step * 128, full);
            }
        }
        return;
    }

    SET_REGISTERS("inc", 232);
    __local uint *const scratch = (__local uint *)arena + (ring.base - LOCAL_ADDRESS(arena) + SCRATCH + WARP * SCRATCH_BYTES) / 4;
    const Operand rows = a_packed ? as_pieces(128, WARP / 4 * 64) : as_box(WARP / 4 * 64);
    for (long index = get_group_id(0); index < tiles; index = next_tile(index, wide_tiles, tiles)) {
        const Tile tile = find_tile(index, wide_tiles, m, n);
        const long top = tile.row * 128L + WARP * 16, left = (long)tile.panel * PANEL;
        const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, tile.z);
        prefetch_columns(&epilogue, left + get_local_id(0), n);
        prefetch_row(&epilogue, top + LANE % 16, m);
        uint sums[128] = {0};
        if (tile.narrow) multiply_tile(NARROW, sums, &ring, steps, rows, as_pieces(NARROW, 0), false);
        else multiply_tile(PANEL, sums, &ring, steps, rows, as_pieces(PANEL, 0), false);
        store_sums(&epilogue, sums, 0, 64, scratch, ROW(out, tile.z, 0), out_layout.row, top, m, left, n);
    }
}
#endif
