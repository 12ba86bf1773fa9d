// A convolution on Hopper's wgmma, with no patch matrix. Equals lowpcl.reference.conv2d, for weights
// that have no zero point. ring.h has the inner loop.
//
// It computes the transposed product: A is the weights, packed as nvidia.h says, and each line of B
// is the window of one output pixel. So a tile of 256 pixels suits few channels as well as many, and
// a lane's sums belong to just two channels, whose scales stay in registers.
//
// The copying warps gather windows straight from the image, in pieces of 16 aligned bytes. The host
// lists where each piece lies in a window. One that falls in the padding becomes the zero point.
//
// Leftovers: pixels and terms past the last count as padding. The last channels are stored in part.
//
//   CHANNELS    in a tile: 64 or 128
//   LOCAL_SIZE  512 with 64 channels, where copying takes longest; else 384
//   A_TYPE, B_TYPE  of the weights and of the image; OUT_TYPE  uchar or char
//   VECTOR_SIZE 1; ROUNDING as in stages.h
#include "layers/window.h"
#include "ring.h"

#if LOCAL_SIZE != (CHANNELS == 64 ? 512 : CHANNELS == 128 ? 384 : 0) || VECTOR_SIZE != 1
#error "build with -DCHANNELS=<64 or 128>, -DLOCAL_SIZE=<512 or 384> and -DVECTOR_SIZE=1"
#endif

#ifdef CONV_WGMMA
#define PIXELS 256
#define WIDTH (2 * CHANNELS)  // four warps take 64 channels of all pixels, or of half of them
#define COPYING_WARPS (LOCAL_SIZE / 32 - MULTIPLYING_WARPS)
#define SHARES (8 / COPYING_WARPS)
DEFINE_ACCESS(piece, uchar, uchar16, 16)

// For a window: its offset in the images, with bit ky set for each row in the
// padding and bit 16 + kx for each column. For a piece: its offset in the window, with the bits of
// its row and its column. A piece past the end has none, and is not copied: its weights are 0.
typedef struct {
    uint offset, bits;
} Spot;

INLINE Spot find_window(const Window *window, const Image *image, uint pixel) {
    const uint width = window->out[1], height = window->out[0], n = pixel / width / height;
    const uint top = pixel / width % height * (uint)window->stride[0] - (uint)window->before[0];
    const uint left = pixel % width * (uint)window->stride[1] - (uint)window->before[1];
    Spot spot = {n * (uint)image->n + top * (uint)image->y + left * (uint)image->x, n < (uint)window->batch ? 0 : ~0u};
    _Pragma("unroll 1") for (int ky = 0; ky < (int)window->size[0]; ky++)  // what lies before the image wraps around
        spot.bits |= (top + ky * (uint)window->dilation[0] >= (uint)window->image[0]) << ky;
    _Pragma("unroll 1") for (int kx = 0; kx < (int)window->size[1]; kx++)
        spot.bits |= (left + kx * (uint)window->dilation[1] >= (uint)window->image[1]) << (16 + kx);
    return spot;
}

// A warp copies SHARES pieces of the weights, and as many times 32 windows. Each lane finds one of
// those, and then 8 lanes copy it.
INLINE void gather_tile(Ring *ring, __global const B_TYPE *image, const Image *image_at, const Window *window, uint top,
                        __global const B_TYPE *fill, __global const Spot *pieces, __global const A_TYPE *weights, int steps) {
    const int share = (WARP - MULTIPLYING_WARPS) * SHARES, piece = LANE % 8;
    Spot windows[8 * SHARES], next = pieces[piece];
    UNROLL for (int s = 0; s < SHARES; s++) {
        const Spot found = find_window(window, image_at, top + 32 * (share + s) + LANE);
        UNROLL for (int i = 0; i < 8; i++)
            windows[8 * s + i] = (Spot){from_lane(found.offset, 4 * i + LANE / 8), from_lane(found.bits, 4 * i + LANE / 8)};
    }
    _Pragma("unroll 1") for (int step = 0; step < steps; step++, ring->turn++, weights += PANEL * 128) {
        const Spot mine = next;
        if (step + 1 < steps) next = pieces[8 * (step + 1) + piece];
        const uint slab = await_empty(*ring), full = ring->base + FULL(ring->turn);
        if (LANE == 0) {
            arrive_and_expect(full, SHARES * CHANNELS * 16);
            UNROLL for (int s = 0; s < SHARES; s++)
                copy_bytes(slab + (share + s) * CHANNELS * 16, weights + (share + s) * PANEL * 16, CHANNELS * 16, full);
        }
        sync_warp();
        if (mine.bits)
            UNROLL for (int i = 0; i < 8 * SHARES; i++)
                copy_cached(slab + A_BYTES + in_box(32 * share + i % 2 * 4 + LANE / 8, piece) + i / 2 * 8 * 128,
                            windows[i].bits & mine.bits ? fill + piece * 16 : image + (windows[i].offset + mine.offset));
        arrive_after_copies(full);
    }
}

// Scratch holds a line of 64 bytes for each pixel. Its pieces are permuted, to avoid bank conflicts.
INLINE uint in_lines(int pixel, int piece) { return pixel * 64 + (piece ^ pixel / 2 % 4) * 16; }

// The rule "double" has a shorter form if an accumulator can be doubled, and its shift goes right,
// but not so far that the zero point, shifted left, would leave a word.
INLINE bool is_mild(const Epilogue *epilogue, const Columns *column) {
    const long largest = (long)epilogue->scalars.k * 255 * 255 + abs(as_int(column->common));
    return column->scale.shift > 0 && column->scale.shift < 22 && largest < 1 << 30;
}

// The upper word of 2 acc * multiplier + 2^31 is the first rounding's result. It gains the zero
// point, and half for the second rounding, less 1 for a negative acc: that tie goes away from zero.
INLINE int scale_mild(Output output, const Columns *column, uint sum) {
    const int shift = column->scale.shift, added = (2 * output.offset + 1) * (1 << (shift - 1));
    int y;
    __asm__("{ .reg .s32 x, low; mad.lo.s32 x, %1, 2, %2; mad.lo.cc.s32 low, x, %3, 0x80000000; "
            "madc.hi.s32 %0, x, %3, %4; shr.s32 x, x, 31; add.s32 %0, %0, x; }"
            : "=r"(y) : "r"(sum), "r"(2 * column->common), "r"(column->scale.multiplier), "r"(added));
    return y >> shift;
}

// A lane has channels c and c + 8 of two pixels in every eight. They go to scratch as pairs of bytes.
INLINE void finish_tile(const Epilogue *epilogue, const Columns columns[2], const uint *sums, uint scratch, int pixels,
                        const bool mild) {
    const Output output = epilogue->scalars.output;
    UNROLL for (int pixel = 0; pixel < WIDTH; pixel += 32, sums += 16) {
        if (pixel / 64 * 64 >= pixels) continue;  // this also keeps the compiler from starting on all sums at once
        int y[16];
        uint words[4];
        UNROLL for (int i = 0; i < 16; i++)
            y[i] = mild ? scale_mild(output, &columns[i / 2 % 2], sums[i]) : finish_columns(epilogue, &columns[i / 2 % 2], sums[i]);
        UNROLL for (int i = 0; i < 4; i++) {
            const int4 four = {y[4 * i], y[4 * i + 2], y[4 * i + 1], y[4 * i + 3]};
            words[i] = mild ? bounded_bytes(four, output.min, output.max) : low_bytes(four.x, four.y, four.z, four.w);
        }
        store_transposed(scratch + in_lines(LANE, WARP % 4) + pixel * 64, words);
    }
}

INLINE void store_lines(uint scratch, __global uchar *to, long step, int pixels, int count) {
    _Pragma("unroll 4") for (int pixel = 0; pixel < WIDTH; pixel += 32, to += 32 * step) {
        const uint4 pairs = load_local(scratch + pixel * 64);
        const uint4 sorted = {pick_bytes(pairs.x, pairs.y, 0x6420), pick_bytes(pairs.z, pairs.w, 0x6420),
                              pick_bytes(pairs.x, pairs.y, 0x7531), pick_bytes(pairs.z, pairs.w, 0x7531)};
        if (pixel < pixels) store_piece(as_uchar16(sorted), to, 1, count);
    }
}

// `out` has a row of n channels for each of m pixels, and `steps` is the terms of a window over 128.
KERNEL conv_wgmma(__global OUT_TYPE *out, Layout out_layout, __global const B_TYPE *image, Image image_at,
                  Window window, __global const B_TYPE *fill, __global const Spot *pieces, __global const A_TYPE *weights,
                  long m, long n, long steps, EPILOGUE_PARAMETERS) {
    __local uint4 arena[ARENA_KB];
    Ring ring = open_ring(arena, COPYING_WARPS * (32 + 1));
    // A group keeps to the same channels, so the host launches a multiple of `across`.
    const uint across = cdiv(n, CHANNELS), left = get_group_id(0) % across * CHANNELS;
    const uint first = (uint)get_group_id(0) / across * PIXELS, stride = (uint)get_num_groups(0) / across * PIXELS;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (WARP >= MULTIPLYING_WARPS) {
        if (COPYING_WARPS == 4) SET_REGISTERS("dec", 88);
        weights += left / PANEL * steps * PANEL * 128 + left % PANEL * 16;
        for (uint top = first; top < (uint)m; top += stride)
            gather_tile(&ring, image + image_at.offset, &image_at, &window, top, fill + get_group_id(0) * 128,
                        pieces, weights, steps);
        END_COPY_GROUP();
        AWAIT_COPY_GROUPS(0);  // a work-item must outlast its copies
        return;
    }

    if (COPYING_WARPS == 4) SET_REGISTERS("inc", 208);
    const int team = WARP / 4, item = get_local_id(0) % 128;
    const int team_left = team * 64 % CHANNELS, team_top = team * WIDTH % PIXELS;
    const uint scratch = ring.base + SCRATCH + team * WIDTH * 64;
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, 0);
    const long channel = left + team_left + WARP % 4 * 16 + LANE / 4, column = left + team_left + item % 4 * 16;
    const Columns columns[2] = {load_columns(&epilogue, min(channel, n - 1), 1),
                                load_columns(&epilogue, min(channel + 8, n - 1), 1)};
    const bool mild = (ROUNDING == DOUBLE || ROUNDING == DOUBLE_SATURATING) &&
                      in_all_lanes(is_mild(&epilogue, &columns[0]) && is_mild(&epilogue, &columns[1]));
    __global uchar *const corner = (__global uchar *)ROW(out, 0, team_top + item / 4) + column;
    const int count = real_elements(column, 16, n);
    const bool whole = count == 16 && ALL_ALIGNED(uchar16, corner, out_layout.row);
    for (uint top = first; top < (uint)m; top += stride) {
        const int pixels = m - top - team_top;
        uint sums[WIDTH / 2];
        sync_team(team);  // the last tile has left the scratch
        multiply_tile(WIDTH, sums, &ring, steps, as_pieces(CHANNELS, team_left), as_box(team_top), true);
        if (mild) finish_tile(&epilogue, columns, sums, scratch, pixels, true);
        else finish_tile(&epilogue, columns, sums, scratch, pixels, false);
        sync_team(team);
        const uint from = scratch + in_lines(item / 4, item % 4);
        if (whole) store_lines(from, corner + top * out_layout.row, out_layout.row, pixels - item / 4, WHOLE);
        else if (count) store_lines(from, corner + top * out_layout.row, out_layout.row, pixels - item / 4, count);
    }
}
#endif
