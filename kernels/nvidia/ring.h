// The inner loop of Hopper's product and convolution: a ring of slabs in local memory.
//
// One group stays on each multiprocessor and computes tile after tile. Eight warps multiply. The
// others keep the ring full, and run ahead into the next tile while this one is stored.
// A slab holds 128 terms of up to 128 lines of A and 256 lines of B, and has
// a barrier for "full" and one for "empty".
#include "hopper.h"

#define MULTIPLYING_WARPS 8
#define SLABS 4
#define A_BYTES (128 * 128)
#define SLAB_BYTES (A_BYTES + PANEL * 128)

// The arena, from its first address that is a multiple of 1024: the ring, scratch for the results,
// the draft of a map, and the barriers.
#define SCRATCH (SLABS * SLAB_BYTES)
#define DRAFT (SCRATCH + 32 * 1024)
#define FULL(turn) (DRAFT + 128 + 8 * ((turn) % SLABS))
#define EMPTY(turn) (FULL(turn) + 8 * SLABS)
#define ARENA_KB (DRAFT / 1024 + 2)

// `turn` counts slabs from the start of the kernel: it gives both the slab and its phase.
typedef struct {
    uint base, turn;
} Ring;

// A slab is full after `arrivals`, and the bytes that they expect. A barrier() must follow.
INLINE Ring open_ring(__local void *arena, int arrivals) {
    const Ring ring = {(LOCAL_ADDRESS(arena) + 1023) & ~1023u, 0};
    if (get_local_id(0) < SLABS) {
        init_barrier(ring.base + FULL(LANE), arrivals);
        init_barrier(ring.base + EMPTY(LANE), MULTIPLYING_WARPS);
    }
    return ring;
}

// Waits until this turn's slab is in the state named, and returns its address.
INLINE uint await_empty(Ring ring) {
    await_phase(ring.base + EMPTY(ring.turn), 1 - ring.turn / SLABS % 2);
    return ring.base + ring.turn % SLABS * SLAB_BYTES;
}
INLINE uint await_full(Ring ring) {
    await_phase(ring.base + FULL(ring.turn), ring.turn / SLABS % 2);
    return ring.base + ring.turn % SLABS * SLAB_BYTES;
}

// Four warps multiply `steps` slabs into 64 x width sums, which the first step overwrites.
// The slabs are `gathered` if work-items have copied them, and not the copy engine.
INLINE void multiply_tile(const int width, uint *sums, Ring *ring, int steps, Operand a, Operand b, const bool gathered) {
    _Pragma("unroll 1") for (int step = 0; step < steps; step++, ring->turn++) {
        const uint slab = await_full(*ring);
        if (gathered) SHOW_COPIES_TO_WGMMA();
        WGMMA_FENCE();
        UNROLL for (int i = 0; i < 4; i++)
            wgmma(width, sums, a.form + (slab / 16 + i * a.advance), b.form + ((slab + A_BYTES) / 16 + i * b.advance),
                  step > 0 || i > 0);
        END_WGMMA_GROUP();
        AWAIT_WGMMA_GROUPS(1);  // so the slab before this one has been read
        if (step > 0 && LANE == 0) arrive(ring->base + EMPTY(ring->turn - 1));
    }
    AWAIT_WGMMA_GROUPS(0);
    if (steps > 0 && LANE == 0) arrive(ring->base + EMPTY(ring->turn - 1));
}
