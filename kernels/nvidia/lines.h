// The multiplying warps of convolution.cl: from sums to bytes in scratch, and from there to `out`.
#include "residual.h"

DEFINE_ACCESS(piece, uchar, uchar16, PIECE)

// Scratch holds a line of a team's channels for each pixel. Its pieces are permuted, to avoid bank
// conflicts. A team moves ROUND pixels at a time.
#define LINE_PIECES (TEAM_LINES / PIECE)
#define ROUND (TEAM_SIZE / LINE_PIECES)
INLINE uint in_lines(int pixel, int piece) {
    return pixel * TEAM_LINES + (piece ^ ((pixel / 2) % LINE_PIECES)) * PIECE;
}

// The two commonest roundings have shorter forms for mild scales. Under "double", an accumulator
// must fit when doubled, and the shift go right, but not so far that the zero point, shifted left,
// would leave a word. Under "float32", a result must be in the range of nearest_even.
#define HAS_MILD_FORM \
    (HOLD == HOLD_ALL && \
     (ROUNDING == DOUBLE || ROUNDING == DOUBLE_SATURATING || ROUNDING == FLOAT32))
INLINE bool is_mild(const Epilogue *epilogue, const Columns *column) {
    const long largest = (long)epilogue->scalars.k * 255 * 255 + abs(as_int(column->common));
    if (ROUNDING == FLOAT32) return largest * as_float(column->scale.multiplier) < 0x1p21f;
    return column->scale.shift > 0 && column->scale.shift < 22 && largest < (1 << 30);
}

// "All at once" in fixed_point.h, with everything doubled, so that the shift by 31 is a matter of
// taking the upper word. The zero point joins the nudge.
INLINE int double_mild(Output output, const Columns *column, uint sum) {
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

// The stage short of its clamp.
INLINE int scale_mild(Output output, const Columns *column, uint sum) {
    if (ROUNDING != FLOAT32) return double_mild(output, column, sum);
    const float real = as_int(sum + column->common) * as_float(column->scale.multiplier);
    return nearest_even(real) + output.offset;
}

// The ways to finish, each with fewer instructions than the one before.
enum Finish { ANY_STAGE, MILD, MILD_TO_WHOLE_BYTES };

INLINE enum Finish quickest_finish(const Epilogue *epilogue, const Columns columns[2]) {
    const Output output = epilogue->scalars.output;
    const bool mild = is_mild(epilogue, &columns[0]) && is_mild(epilogue, &columns[1]);
    if (!in_all_lanes(mild)) return ANY_STAGE;
    return output.max - output.min == UCHAR_MAX ? MILD_TO_WHOLE_BYTES : MILD;
}

// A lane has channels c and c + 8 of two pixels in every eight. They go to scratch in pairs.
INLINE void finish_tile(const Epilogue *epilogue, const Columns columns[2], const uint *sums,
                        uint scratch, int pixels, const enum Finish way) {
    const Output output = epilogue->scalars.output;
    UNROLL for (int pixel = 0; pixel < WIDTH; pixel += ROUND, sums += 16) {
        // This also keeps the compiler from starting on all sums at once.
        if ((pixel / 64) * 64 >= pixels) continue;
        int y[16];
        UNROLL for (int i = 0; i < 16; i++) {
            const Columns *const column = &columns[(i / 2) % 2];
            if (way == ANY_STAGE) y[i] = finish_columns(epilogue, column, sums[i]);
            else y[i] = scale_mild(output, column, sums[i]);
        }
        uint words[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const int4 four = {y[4 * i], y[4 * i + 2], y[4 * i + 1], y[4 * i + 3]};
            if (way == ANY_STAGE) words[i] = low_bytes(four.x, four.y, four.z, four.w);
            else if (way == MILD) words[i] = bounded_bytes(four, output.min, output.max);
            else words[i] = saturated_bytes(four);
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

// The residuals are asked for early, so that they have come when the sums are finished.
INLINE void load_residuals(uint4 pieces[WIDTH / ROUND], __global const uchar *from, long step,
                           int pixels) {
    UNROLL for (int i = 0; i < WIDTH / ROUND; i++, from += ROUND * step) {
        pieces[i] = 0;
        if (i * ROUND < pixels) pieces[i] = stream(from);
    }
}

INLINE void store_with_residuals(uint scratch, __global uchar *to, long step, int pixels,
                                 const uint4 others[WIDTH / ROUND], const Residual *residual,
                                 const bool plain) {
    UNROLL for (int i = 0; i < WIDTH / ROUND; i++, to += ROUND * step) {
        const uint4 own = load_channels(scratch + i * ROUND * TEAM_LINES);
        bool doubtful;
        uint4 bytes = piece_on_plane(own, others[i], residual->plane, &doubtful, plain);
        if (doubtful) bytes = piece_from_table(own, others[i], residual->table);
        if (i * ROUND < pixels) store_piece(as_uchar16(bytes), to, 1, WHOLE);
    }
}
