// The copying warps of convolution.cl, which fill the ring with weights and with windows.

#define COPYING_WARPS (LOCAL_SIZE / WARP_SIZE - MULTIPLYING_WARPS)
// A share of a slab is one piece of all the weights, and all pieces of WARP_SIZE windows.
#define SHARES (SLAB_PIECES / COPYING_WARPS)  // for each warp
#define WINDOWS_AT_ONCE (WARP_SIZE / SLAB_PIECES)
#define ROUNDS (WARP_SIZE / WINDOWS_AT_ONCE)  // of copies for one share
#define WEIGHT_BYTES (CHANNELS * PIECE)       // in one share

// For a window: its offset in the images, with a bit for each of its rows and columns that lies in
// the padding. For a piece: its offset in the window, with the bits of its row and its column. So
// a piece is padding where the two share a bit. A piece past the end has no bits, and is not
// copied: its weights are 0.
typedef struct {
    uint offset, bits;
} Spot;
#define FIRST_COLUMN_BIT 16

INLINE Spot find_window(const Window *window, const Image *image, uint pixel) {
    const uint width = window->out[1], height = window->out[0];
    const uint n = pixel / width / height;
    const uint y = (pixel / width) % height, x = pixel % width;
    // What lies before the image wraps around, and so seems to lie after it.
    const uint top = y * (uint)window->stride[0] - (uint)window->before[0];
    const uint left = x * (uint)window->stride[1] - (uint)window->before[1];
    Spot spot;
    spot.offset = n * (uint)image->n + top * (uint)image->y + left * (uint)image->x;
    spot.bits = n < (uint)window->batch ? 0 : ~0u;
    _Pragma("unroll 1") for (int ky = 0; ky < (int)window->size[0]; ky++) {
        const uint row = top + ky * (uint)window->dilation[0];
        spot.bits |= (row >= (uint)window->image[0]) << ky;
    }
    _Pragma("unroll 1") for (int kx = 0; kx < (int)window->size[1]; kx++) {
        const uint column = left + kx * (uint)window->dilation[1];
        spot.bits |= (column >= (uint)window->image[1]) << (FIRST_COLUMN_BIT + kx);
    }
    return spot;
}

INLINE void copy_weights(uint slab, __global const A_TYPE *weights, int share, uint full) {
    arrive_and_expect(full, SHARES * WEIGHT_BYTES);
    UNROLL for (int s = 0; s < SHARES; s++) {
        const int piece = share + s;
        copy_bytes(slab + piece * WEIGHT_BYTES, weights + piece * PANEL * PIECE, WEIGHT_BYTES,
                   full);
    }
}

// Each lane finds one window of a share, and then SLAB_PIECES lanes copy it. `fill` is padding.
INLINE void gather_tile(Ring *ring, __global const B_TYPE *image, const Image *image_at,
                        const Window *window, uint top, __global const B_TYPE *fill,
                        __global const Spot *pieces, __global const A_TYPE *weights, int steps) {
    const int share = (WARP - MULTIPLYING_WARPS) * SHARES;
    const int line = LANE / SLAB_PIECES, piece = LANE % SLAB_PIECES;
    Spot windows[SHARES * ROUNDS];
    Spot next = pieces[piece];
    UNROLL for (int s = 0; s < SHARES; s++) {
        const Spot found = find_window(window, image_at, top + WARP_SIZE * (share + s) + LANE);
        UNROLL for (int i = 0; i < ROUNDS; i++) {
            windows[ROUNDS * s + i].offset = from_lane(found.offset, WINDOWS_AT_ONCE * i + line);
            windows[ROUNDS * s + i].bits = from_lane(found.bits, WINDOWS_AT_ONCE * i + line);
        }
    }
    _Pragma("unroll 1") for (int step = 0; step < steps; step++, ring->turn++) {
        const Spot mine = next;
        if (step + 1 < steps) next = pieces[SLAB_PIECES * (step + 1) + piece];
        const uint slab = await_empty(*ring);
        const uint full = ring->base + FULL(ring->turn);
        if (LANE == 0) copy_weights(slab, weights, share, full);
        sync_warp();
        if (mine.bits) {
            UNROLL for (int i = 0; i < SHARES * ROUNDS; i++) {
                // in_box repeats after 8 lines, so two addresses and constants serve all rounds.
                const int first_line = WARP_SIZE * share + (i % 2) * WINDOWS_AT_ONCE + line;
                const uint to = in_box(first_line, piece) + (i / 2) * 8 * SLAB_TERMS;
                __global const B_TYPE *const real = image + (windows[i].offset + mine.offset);
                const bool is_padding = windows[i].bits & mine.bits;
                copy_cached(slab + A_BYTES + to, is_padding ? fill + piece * PIECE : real);
            }
        }
        arrive_after_copies(full);
        weights += PANEL * SLAB_TERMS;
    }
}
