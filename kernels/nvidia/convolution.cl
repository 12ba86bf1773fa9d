// A convolution on Hopper's wgmma, with no patch matrix. Equals lowpcl.reference.conv2d, for
// weights that have no zero point. ring.h has the inner loop.
//
// It computes the transposed product: A is the weights, packed as nvidia.h says, and each line of B
// is the window of one output pixel. So a tile of 256 pixels suits few channels as well as many,
// and a lane's sums belong to just two channels, whose scales stay in registers.
//
// The copying warps gather windows straight from the image, in pieces of 16 aligned bytes: see
// gather.h. The host lists where each piece lies in a window.
//
// Leftovers: pixels and terms past the last count as padding. The last channels are partly stored.
//
//   CHANNELS    in a tile: 64 or 128
//   LOCAL_SIZE  512 with 64 channels, where copying takes longest; else 384
//   A_TYPE, B_TYPE  of the weights and of the image; OUT_TYPE  uchar or char
//   RESIDUAL    1 if it adds one, as plane.h says; `out` is then dense, in whole pieces. Else 0
//   VECTOR_SIZE 1; ROUNDING as in stages.h
#include "layers/window.h"
#include "ring.h"

#if VECTOR_SIZE != 1 || \
    !((CHANNELS == 64 && LOCAL_SIZE == 512) || (CHANNELS == 128 && LOCAL_SIZE == 384))
#error "build with -DCHANNELS=<64 or 128>, -DLOCAL_SIZE=<512 or 384> and -DVECTOR_SIZE=1"
#endif

#ifdef CONV_WGMMA
#define PIXELS 256
#define WIDTH (2 * CHANNELS)  // a team takes TEAM_LINES channels of all pixels, or of half of them
#define COPIER_REGISTERS 88
#define MULTIPLIER_REGISTERS 208

#include "gather.h"
#include "lines.h"

// `out` has a row of n channels for each of m pixels. A window has `steps` slabs of terms.
KERNEL conv_wgmma(__global OUT_TYPE *out, Layout out_layout, __global const B_TYPE *image,
                  Image image_at, Window window, __global const B_TYPE *fill,
                  __global const Spot *pieces, __global const A_TYPE *weights, long m, long n,
                  long steps, RESIDUAL_PARAMETERS, EPILOGUE_PARAMETERS) {
    __local uint4 arena[ARENA_KB];
    Ring ring = open_ring(arena, COPYING_WARPS * (WARP_SIZE + 1));
    // A group keeps to the same channels, so the host launches a multiple of `across`.
    const uint across = cdiv(n, CHANNELS);
    const uint left = (get_group_id(0) % across) * CHANNELS;
    const uint first = ((uint)get_group_id(0) / across) * PIXELS;
    const uint stride = ((uint)get_num_groups(0) / across) * PIXELS;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (WARP >= MULTIPLYING_WARPS) {
        if (COPYING_WARPS == TEAM_WARPS) SET_REGISTERS("dec", COPIER_REGISTERS);
        weights += (left / PANEL) * steps * PANEL * SLAB_TERMS + (left % PANEL) * PIECE;
        image += image_at.offset;
        fill += get_group_id(0) * CACHE_LINE;
        for (uint top = first; top < (uint)m; top += stride) {
            gather_tile(&ring, image, &image_at, &window, top, fill, pieces, weights, steps);
        }
        END_COPY_GROUP();
        AWAIT_COPY_GROUPS(0);  // a work-item must outlast its copies
        return;
    }

    if (COPYING_WARPS == TEAM_WARPS) SET_REGISTERS("inc", MULTIPLIER_REGISTERS);
    const int team = WARP / TEAM_WARPS;
    const int team_left = (team * TEAM_LINES) % CHANNELS;
    const int team_top = (team * WIDTH) % PIXELS;
    const uint scratch = ring.base + SCRATCH + team * WIDTH * TEAM_LINES;

    // The two channels that this work-item finishes.
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, 0);
    const long channel = left + team_left + (WARP % TEAM_WARPS) * 16 + LANE / 4;
    const Columns columns[2] = {load_columns(&epilogue, min(channel, n - 1), 1),
                                load_columns(&epilogue, min(channel + 8, n - 1), 1)};
    const enum Finish way = quickest_finish(&epilogue, columns);

    // The piece of each round that it stores.
    const int item = get_local_id(0) % TEAM_SIZE;
    const int line = item / LINE_PIECES, piece = item % LINE_PIECES;
    const long column = left + team_left + piece * PIECE;
    __global uchar *const corner = (__global uchar *)ROW(out, 0, team_top + line) + column;
    const int count = real_elements(column, PIECE, n);
    const bool whole = count == PIECE && ALL_ALIGNED(uchar16, corner, out_layout.row);
    const Residual residual = {RESIDUAL_ARGUMENTS};

    for (uint top = first; top < (uint)m; top += stride) {
        const int pixels = m - top - team_top;
        __global uchar *const to = corner + top * out_layout.row;
        const int own_pixels = count ? pixels - line : 0;
        __global const uchar *const b = residual.b + (to - (__global uchar *)out);
        uint4 others[WIDTH / ROUND];
        if (RESIDUAL) load_residuals(others, b, out_layout.row, own_pixels);
        uint sums[WIDTH / 2];
        sync_team(team);  // the last tile has left the scratch
        multiply_tile(WIDTH, sums, &ring, steps, as_pieces(CHANNELS, team_left), as_box(team_top),
                      true);
        if (!HAS_MILD_FORM || way == ANY_STAGE) {
            finish_tile(&epilogue, columns, sums, scratch, pixels, ANY_STAGE);
        } else if (way == MILD) {
            finish_tile(&epilogue, columns, sums, scratch, pixels, MILD);
        } else {
            finish_tile(&epilogue, columns, sums, scratch, pixels, MILD_TO_WHOLE_BYTES);
        }
        sync_team(team);
        const uint from = scratch + in_lines(line, piece);
        const long step = out_layout.row;
        if (RESIDUAL && is_plain(plane)) {
            store_with_residuals(from, to, step, own_pixels, others, &residual, true);
        } else if (RESIDUAL) {
            store_with_residuals(from, to, step, own_pixels, others, &residual, false);
        } else if (whole) {
            store_lines(from, to, step, own_pixels, WHOLE);
        } else if (count) {
            store_lines(from, to, step, own_pixels, count);
        }
    }
}
#endif
