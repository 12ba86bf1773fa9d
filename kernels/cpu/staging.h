// Copying the part of an image under a box to the private stage, for convolution.h.

// The part of the padded image that a box needs: of each line, columns [left, left + width), of
// which those at [first, end) are real.
typedef struct {
    __global const uchar *image;
    Image image_at;
    long line, lines, left;
    int width, first, end;
    uchar flip, fill;
} Region;

// Like copy_terms, it may write a few terms too many, which the next call covers.
INLINE void fill_terms(Term *to, int count, uchar fill) {
    NO_UNROLL for (int i = 0; i < count; i += PIECE) *(Terms *)(to + i) = fill;
}

// One line for conv2d: row y of image n, in whole pixels.
INLINE void stage_pixels(Term *to, const Region *region, const Window *window, long n, long y) {
    const int depth = window->channels;
    const int real = inside(y, window->image[0]) ? region->end - region->first : 0;
    const int adjacent = region->image_at.x == depth ? real : 1;  // pixels that one copy takes
    __global const uchar *const from = PIXEL(region->image, n, y, region->left + region->first, 0);
    fill_terms(to, region->first * depth, region->fill);
    to += region->first * depth;
    for (int x = 0; x < real; x += adjacent) {
        __global const uchar *const pixel = from + x * region->image_at.x;
        copy_terms(to + x * depth, pixel, adjacent * depth, region->flip, false);
    }
    fill_terms(to + real * depth, (region->width - region->first - real) * depth, region->fill);
}

// vpshufb picks bytes within each 16, so each 16 need all of a register's channels.
INLINE Register load_repeated(__global const uchar *p, int channels) {
#if LANES == 8
    return as_uint2(load_bytes(p, channels)).s01010101;
#else
    if (channels == 8) return as_uint2(vload8(0, p)).s0101010101010101;
    return as_uint4(load_bytes(p, channels)).s0123012301230123;
#endif
}

// For vpshufb: byte `bit` / 8 of lane i picks channel i, and the lane's other bytes pick 0.
#define PICK_ZERO 0x80u
#define PICK_ZEROS 0x80808080u
INLINE Register pick_channels(int bit) { return PICK_ZEROS ^ ((LANE_NUMBERS | PICK_ZERO) << bit); }

// One line for depthwise_conv2d. Term t of a lane is from row t of a window that starts at row y.
INLINE void stage_channels(Register *to, const Region *region, const Window *window, long n, long y,
                           long channel, const int channels) {
    const int registers = channels > LANES ? 2 : 1;
    const int step = window->channels > LANES ? 2 : 1;  // registers from one pixel to the next
    __global const uchar *from[TERMS_A_LANE];
    Register picks[TERMS_A_LANE];
    Register flips = 0;  // it flips the terms of real rows, and is the fill for the others
    Register padding = 0;
    FULL_UNROLL for (int t = 0; t < TERMS_A_LANE; t++) {
        const bool real = inside(y, window->image[0]);
        const int bit = TERM_BITS * t;
        from[t] = PIXEL(region->image, n, real ? y : 0, region->left + region->first, channel);
        picks[t] = real ? pick_channels(bit) : PICK_ZEROS;
        flips |= (Register)(real ? region->flip : region->fill) << bit;
        padding |= (Register)region->fill << bit;
        y += window->dilation[0];
    }

    NO_UNROLL for (int i = 0; i < region->first * step; i++) *to++ = padding;
    long at = 0;
    NO_UNROLL for (long x = region->first; x < region->end; x++) {
        FULL_UNROLL for (int j = 0; j < 2; j++) {
            if (j >= registers) continue;
            Register lanes = flips;
            FULL_UNROLL for (int t = 0; t < TERMS_A_LANE; t++) {
                const Register row = load_repeated(from[t] + at + j * LANES, channels - j * LANES);
                lanes ^= vpshufb(row, picks[t]);
            }
            to[j] = lanes;
        }
        at += region->image_at.x;
        to += step;
    }
    NO_UNROLL for (int i = region->end * step; i < region->width * step; i++) *to++ = padding;
}

INLINE void stage_region(uchar *stage, const Region *region, const Window *window,
                         const Boxes *boxes, long channel, const bool depthwise) {
    const int channels = real_elements(channel, PANEL, window->channels);
    long n = region->line;
    long line = take_digit(&n, boxes->lines_an_image);
    for (long i = 0; i < region->lines; i++) {
        const long y = line * boxes->line_step - window->before[0];
        Register *const to = (Register *)stage;
        // The usual numbers of channels are constants here, which leaves their loops no branch.
        if (!depthwise) stage_pixels((Term *)stage, region, window, n, y);
        else if (channels == PANEL) stage_channels(to, region, window, n, y, channel, PANEL);
        else if (channels == 16) stage_channels(to, region, window, n, y, channel, 16);
        else if (channels == 8) stage_channels(to, region, window, n, y, channel, 8);
        else stage_channels(to, region, window, n, y, channel, channels);
        stage += boxes->line_pixels * boxes->pixel_bytes;
        line++;
        if (line == boxes->lines_an_image) {
            line = 0;
            n++;
        }
    }
}
