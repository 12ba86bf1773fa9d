// The inner loop of Hopper's product and convolution: a ring of slabs in local memory.
//
// One group stays on each multiprocessor and computes tile after tile. Eight warps multiply. The
// others keep the ring full, and run ahead into the next tile while this one is stored.
// A slab holds 128 terms of up to 128 lines of A and 256 lines of B, and has a barrier for "full"
// and one for "empty".
#include "hopper.h"

#define MULTIPLYING_WARPS 8
#define SLABS 4
#define SLAB_TERMS BOX_TERMS
#define SLAB_PIECES BOX_PIECES
#define A_BYTES (BOX_LINES * SLAB_TERMS)
#define B_BYTES (PANEL * SLAB_TERMS)
#define SLAB_BYTES (A_BYTES + B_BYTES)

// The arena, from its first address that is a multiple of KB: the ring, scratch for the results,
// the draft of a map, and the barriers.
#define KB 1024
#define BARRIER_BYTES 8
#define SCRATCH (SLABS * SLAB_BYTES)
#define DRAFT (SCRATCH + 32 * KB)
#define FULL(turn) (DRAFT + MAP_BYTES + BARRIER_BYTES * ((turn) % SLABS))
#define EMPTY(turn) (FULL(turn) + BARRIER_BYTES * SLABS)
#define ARENA_KB (DRAFT / KB + 2)

// `turn` counts slabs from the start of the kernel: it gives both the slab and its phase.
typedef struct {
    uint base, turn;
} Ring;

INLINE uint slab_of(Ring ring) { return ring.base + (ring.turn % SLABS) * SLAB_BYTES; }
INLINE uint phase_of(Ring ring) { return (ring.turn / SLABS) % 2; }

// A slab is full after `arrivals`, and the bytes that they expect. A barrier() must follow.
INLINE Ring open_ring(__local void *arena, int arrivals) {
    const Ring ring = {(LOCAL_ADDRESS(arena) + KB - 1) & ~(KB - 1u), 0};
    if (get_local_id(0) < SLABS) {
        init_barrier(ring.base + FULL(LANE), arrivals);
        init_barrier(ring.base + EMPTY(LANE), MULTIPLYING_WARPS);
    }
    return ring;
}

// Each waits until this turn's slab is in the state named, and returns its address.
INLINE uint await_empty(Ring ring) {
    await_phase(ring.base + EMPTY(ring.turn), 1 - phase_of(ring));
    return slab_of(ring);
}

INLINE uint await_full(Ring ring) {
    await_phase(ring.base + FULL(ring.turn), phase_of(ring));
    return slab_of(ring);
}

// A team multiplies `steps` slabs into TEAM_LINES x width sums, which the first step overwrites.
// The slabs are `gathered` if work-items have copied them, and not the copy engine.
INLINE void multiply_tile(const int width, uint *sums, Ring *ring, int steps, Operand a, Operand b,
                          const bool gathered) {
    _Pragma("unroll 1") for (int step = 0; step < steps; step++, ring->turn++) {
        const uint slab = await_full(*ring);
        if (gathered) SHOW_COPIES_TO_WGMMA();
        WGMMA_FENCE();
        UNROLL for (int i = 0; i < SLAB_TERMS / WGMMA_TERMS; i++) {
            const uint a_start = slab / PIECE + i * a.advance;
            const uint b_start = (slab + A_BYTES) / PIECE + i * b.advance;
            wgmma(width, sums, a.form + a_start, b.form + b_start, step > 0 || i > 0);
        }
        END_WGMMA_GROUP();
        AWAIT_WGMMA_GROUPS(1);  // so the slab before this one has been read
        if (step > 0 && LANE == 0) arrive(ring->base + EMPTY(ring->turn - 1));
    }
    AWAIT_WGMMA_GROUPS(0);
    if (steps > 0 && LANE == 0) arrive(ring->base + EMPTY(ring->turn - 1));
}
