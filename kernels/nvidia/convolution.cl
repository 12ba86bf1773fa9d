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
//   VECTOR_SIZE 1; ROUNDING as in stages.h
#include "layers/window.h"
#include "ring.h"

#if VECTOR_SIZE != 1 || \
    !((CHANNELS == 64 && LOCAL_SIZE == 512) || (CHANNELS == 128 && LOCAL_SIZE == 384))
#error "build with -DCHANNELS=<64 or 128>, -DLOCAL_SIZE=<512 or 384> and -DVECTOR_SIZE=1"
#endif

#ifdef CONV_WGMMA
#include "gather.h"

#define PIXELS 256
#define WIDTH (2 * CHANNELS)  // a team takes TEAM_LINES channels of all pixels, or of half of them
#define COPIER_REGISTERS 88
#define MULTIPLIER_REGISTERS 208
DEFINE_ACCESS(piece, uchar, uchar16, PIECE)

// Scratch holds a line of a team's channels for each pixel. Its pieces are permuted, to avoid bank
// conflicts. A team moves ROUND pixels at a time.
#define LINE_PIECES (TEAM_LINES / PIECE)
#define ROUND (TEAM_SIZE / LINE_PIECES)
INLINE uint in_lines(int pixel, int piece) {
    return pixel * TEAM_LINES + (piece ^ ((pixel / 2) % LINE_PIECES)) * PIECE;
}

// The rule "double" has a shorter form if an accumulator can be doubled, and its shift goes right,
// but not so far that the zero point, shifted left, would leave a word.
INLINE bool is_mild(const Epilogue *epilogue, const Columns *column) {
    const long largest = (long)epilogue->scalars.k * 255 * 255 + abs(as_int(column->common));
    return column->scale.shift > 0 && column->scale.shift < 22 && largest < (1 << 30);
}

// "All at once" in fixed_point.h, with everything doubled, so that the shift by 31 is a matter of
// taking the upper word. The zero point joins the nudge.
INLINE int scale_mild(Output output, const Columns *column, uint sum) {
    const int shift = column->scale.shift;
    const int upper_nudge = (2 * output.offset + 1) * (1 << (shift - 1));
    int y;
    __asm__("{ .reg .s32 x, low; "
            "mad.lo.s32 x, %1, 2, %2; "               // x = 2 * acc
            "mad.lo.cc.s32 low, x, %3, 0x80000000; "  // plus 2 * HIGH_MUL_HALF
            "madc.hi.s32 %0, x, %3, %4; "
            "shr.s32 x, x, 31; add.s32 %0, %0, x; }"  // less 1 if acc is negative
            : "=r"(y)
            : "r"(sum), "r"(2 * column->common), "r"(column->scale.multiplier), "r"(upper_nudge));
    return y >> shift;
}

// A lane has channels c and c + 8 of two pixels in every eight. They go to scratch in pairs.
INLINE void finish_tile(const Epilogue *epilogue, const Columns columns[2], const uint *sums,
                        uint scratch, int pixels, const bool mild) {
    const Output output = epilogue->scalars.output;
    UNROLL for (int pixel = 0; pixel < WIDTH; pixel += ROUND, sums += 16) {
        // This also keeps the compiler from starting on all sums at once.
        if ((pixel / 64) * 64 >= pixels) continue;
        int y[16];
        UNROLL for (int i = 0; i < 16; i++) {
            const Columns *const column = &columns[(i / 2) % 2];
            if (mild) y[i] = scale_mild(output, column, sums[i]);
            else y[i] = finish_columns(epilogue, column, sums[i]);
        }
        uint words[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const int4 four = {y[4 * i], y[4 * i + 2], y[4 * i + 1], y[4 * i + 3]};
            if (mild) words[i] = bounded_bytes(four, output.min, output.max);
            else words[i] = low_bytes(four.x, four.y, four.z, four.w);
        }
        store_transposed(scratch + in_lines(LANE, WARP % TEAM_WARPS) + pixel * TEAM_LINES, words);
    }
}

#define EVEN_BYTES 0x6420
#define ODD_BYTES 0x7531

// A piece of scratch has its channels in the order 0, 8, 1, 9 and so on.
INLINE uint4 load_channels(uint scratch) {
    const uint4 pairs = load_local(scratch);
    return (uint4)(pick_bytes(pairs.x, pairs.y, EVEN_BYTES),
                   pick_bytes(pairs.z, pairs.w, EVEN_BYTES),
                   pick_bytes(pairs.x, pairs.y, ODD_BYTES),
                   pick_bytes(pairs.z, pairs.w, ODD_BYTES));
}

INLINE void store_lines(uint scratch, __global uchar *to, long step, int pixels, int count) {
    _Pragma("unroll 4") for (int pixel = 0; pixel < WIDTH; pixel += ROUND, to += ROUND * step) {
        const uint4 bytes = load_channels(scratch + pixel * TEAM_LINES);
        if (pixel < pixels) store_piece(as_uchar16(bytes), to, 1, count);
    }
}

// `out` has a row of n channels for each of m pixels. A window has `steps` slabs of terms.
KERNEL conv_wgmma(__global OUT_TYPE *out, Layout out_layout, __global const B_TYPE *image,
                  Image image_at, Window window, __global const B_TYPE *fill,
                  __global const Spot *pieces, __global const A_TYPE *weights, long m, long n,
                  long steps, EPILOGUE_PARAMETERS) {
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
    const bool mild =
        (ROUNDING == DOUBLE || ROUNDING == DOUBLE_SATURATING) && HOLD == HOLD_ALL &&
        in_all_lanes(is_mild(&epilogue, &columns[0]) && is_mild(&epilogue, &columns[1]));

    // The piece of each round that it stores.
    const int item = get_local_id(0) % TEAM_SIZE;
    const int line = item / LINE_PIECES, piece = item % LINE_PIECES;
    const long column = left + team_left + piece * PIECE;
    __global uchar *const corner = (__global uchar *)ROW(out, 0, team_top + line) + column;
    const int count = real_elements(column, PIECE, n);
    const bool whole = count == PIECE && ALL_ALIGNED(uchar16, corner, out_layout.row);

    for (uint top = first; top < (uint)m; top += stride) {
        const int pixels = m - top - team_top;
        uint sums[WIDTH / 2];
        sync_team(team);  // the last tile has left the scratch
        multiply_tile(WIDTH, sums, &ring, steps, as_pieces(CHANNELS, team_left), as_box(team_top),
                      true);
        if (mild) finish_tile(&epilogue, columns, sums, scratch, pixels, true);
        else finish_tile(&epilogue, columns, sums, scratch, pixels, false);
        sync_team(team);
        const uint from = scratch + in_lines(line, piece);
        __global uchar *const to = corner + top * out_layout.row;
        if (whole) store_lines(from, to, out_layout.row, pixels - line, WHOLE);
        else if (count) store_lines(from, to, out_layout.row, pixels - line, count);
    }
}
#endif
