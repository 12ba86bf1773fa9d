// Convolutions on an x86 or Arm processor, with no matrix of patches. Each equals the function of
// lowpcl.reference that has its name: conv2d or depthwise_conv2d.
//
// The unit of work is a box of output pixels: several whole rows, or part of one. A thread first
// copies the lines of the image under them to a private stage, as unsigned terms (signed on Arm) with
// the zero point around them. There all windows look alike: step s of the window that begins at
// byte `start` is the lane at start + taps[s]. That is a row of A for the inner loop in tile.h.
//
//   conv2d            a line holds whole pixels, and a lane neighbouring terms of it
//   depthwise_conv2d  a line holds one panel's channels, and a lane one channel of several lines
//
// filters.cl packs B to match, with zeros for any terms that a lane has beyond the window.
//
//   STAGE_BYTES, BOX_PIXELS  the most that a box may have
//   ISA, VECTOR_SIZE         as in tile.h, but not AMX
//   OUT_TYPE, ROUNDING       as in stages.h
#include "epilogue.h"
#include "finish.h"
#include "layers/window.h"

#if !(STAGE_BYTES > 0 && BOX_PIXELS > 0) || ISA == AMX
#error "build with -DSTAGE_BYTES and -DBOX_PIXELS=<the largest box>, and an ISA other than AMX"
#endif

#define PANEL (2 * LANES)
#define MR 8  // a tile is this many pixels by a panel, or 6 if a whole panel would not fit the registers

// As lowpcl.opencl.products.x86_boxes plans them. Only every line_step-th row of the padded image is read.
typedef struct {
    long rows, columns, panels;                              // of a whole box
    long line_step, lines_a_row, lines_a_window, lines_an_image;
    long line_pixels, pixel_bytes, steps, outputs;
    long flip;  // 128 for an image of the other sign than the stage: its top bits are flipped
} Boxes;

// The arguments of a launch, in order. `out` has a row for each pixel.
typedef struct {
    __global OUT_TYPE *out;
    Layout out_layout;
    __global const uchar *image;
    Image image_at;
    __global const Register *filters;
    __global const int *taps;
    Window window;
    Boxes boxes;
    Epilogue epilogue;  // before its offsets are applied
} Convolution;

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

INLINE void stage_pixels(Term *to, const Region *region, const Window *window, long n, long y) {
    const int depth = window->channels, real = inside(y, window->image[0]) ? region->end - region->first : 0;
    const int run = region->image_at.x == depth ? real : 1;  // in pixels
    __global const uchar *const from = PIXEL(region->image, n, y, region->left + region->first, 0);
    fill_terms(to, region->first * depth, region->fill);
    to += region->first * depth;
    for (int x = 0; x < real; x += run)
        copy_terms(to + x * depth, from + x * region->image_at.x, run * depth, region->flip, false);
    fill_terms(to + real * depth, (region->width - region->first - real) * depth, region->fill);
}

// vpshufb picks bytes within each 16, so each 16 need all of a register's channels.
INLINE Register load_repeated(__global const uchar *p, int channels) {
#if LANES == 8
    return as_uint2(load_bytes(p, channels)).s01010101;
#else
    return channels == 8 ? as_uint2(vload8(0, p)).s0101010101010101 : as_uint4(load_bytes(p, channels)).s0123012301230123;
#endif
}

// Term t of each lane comes from the t-th row of a window that starts at row y.
INLINE void stage_channels(Register *to, const Region *region, const Window *window, long n, long y,
                           long channel, const int channels) {
    const int registers = channels > LANES ? 2 : 1, step = window->channels > LANES ? 2 : 1;
    __global const uchar *from[TERMS_A_LANE];
    Register picks[TERMS_A_LANE], rest = 0, padding = 0;
    FULL_UNROLL for (int t = 0; t < TERMS_A_LANE; t++, y += window->dilation[0]) {
        const bool real = inside(y, window->image[0]);
        const int bit = 8 * sizeof(Term) * t;
        from[t] = PIXEL(region->image, n, real ? y : 0, region->left + region->first, channel);
        picks[t] = real ? 0x80808080u ^ (LANE_NUMBERS | 128) << bit : 0x80808080u;  // 128 picks a 0
        rest |= (Register)(real ? region->flip : region->fill) << bit;
        padding |= (Register)region->fill << bit;
    }
    NO_UNROLL for (int i = 0; i < region->first * step; i++) *to++ = padding;
    NO_UNROLL for (long x = region->first, at = 0; x < region->end; x++, at += region->image_at.x, to += step)
        FULL_UNROLL for (int j = 0; j < 2; j++) {
            Register lanes = rest;
            FULL_UNROLL for (int t = 0; t < TERMS_A_LANE; t++)
                if (j < registers) lanes ^= vpshufb(load_repeated(from[t] + at + j * LANES, channels - j * LANES), picks[t]);
            if (j < registers) to[j] = lanes;
        }
    NO_UNROLL for (int i = region->end * step; i < region->width * step; i++) *to++ = padding;
}

INLINE void stage_region(uchar *stage, const Region *region, const Window *window, const Boxes *boxes, long channel,
                         const bool depthwise) {
    const int channels = real_elements(channel, PANEL, window->channels);
    long n = region->line, line = take_digit(&n, boxes->lines_an_image);
    for (long i = 0; i < region->lines; i++, stage += boxes->line_pixels * boxes->pixel_bytes) {
        const long y = line * boxes->line_step - window->before[0];
        // The usual numbers of channels are constants here, which leaves their loops no branch.
        if (!depthwise) stage_pixels((Term *)stage, region, window, n, y);
        else if (channels == PANEL) stage_channels((Register *)stage, region, window, n, y, channel, PANEL);
        else if (channels == 16) stage_channels((Register *)stage, region, window, n, y, channel, 16);
        else if (channels == 8) stage_channels((Register *)stage, region, window, n, y, channel, 8);
        else stage_channels((Register *)stage, region, window, n, y, channel, channels);
        if (++line == boxes->lines_an_image) line = 0, n++;
    }
}

// Where a panel's results go, and how they are finished.
typedef struct {
    __global OUT_TYPE *out;
    long row_step;
    int pixels, width;
    Register common[2];
    Scale scales[2];
    Output output;
} Results;

// For the last tile of a box, and for stages that have no short way.
OUT_OF_LINE void store_any_tile(const Results *to, int top, int rows, Register sums[2][MR]) {
    NO_UNROLL for (int j = 0; j * LANES < to->width; j++)
        store_column(to->out + top * to->row_step + j * LANES, to->row_step, rows,
                     real_elements(j * LANES, LANES, to->width), sums[j], to->scales[j], to->output);
}

// The windows at `starts` times a panel of B. Most sums become bytes without leaving the registers.
INLINE void multiply_panel(const Results *results, const int registers, const uchar *stage, const int *starts,
                           __global const int *taps, long steps, __global const Register *panel, const bool depthwise) {
    const Results to = *results;
    const int height = registers == 2 && LANES == 8 ? 6 : MR;
    const bool is_short = has_short_way(to.scales[0]) && has_short_way(to.scales[registers - 1]) &&
                          (LANES == 16 || to.width >= registers * LANES);  // AVX2 has no partial store
    NO_UNROLL for (long top = 0; top < to.pixels; top += height, starts += height) {
        long windows[MR];
        Register tile[MR * 2], b[2];
        FULL_UNROLL for (int r = 0; r < height; r++) windows[r] = starts[r];
        FULL_UNROLL for (int i = 0; i < height * registers; i++) tile[i] = to.common[i % registers];
        NO_UNROLL for (long step = 0; step < steps; step++) {
            FULL_UNROLL for (int j = 0; j < registers; j++) b[j] = panel[step * 2 + j];
            multiply_step(tile, height, registers, stage + taps[step], windows, depthwise, b, true);
        }
        if (__builtin_expect(is_short && top + height <= to.pixels, true)) {
            store_short_way((__global uchar *)to.out + top * to.row_step, to.row_step, height, to.width, tile,
                            height, registers, to.scales, to.output);
        } else {
            Register sums[2][MR];
            FULL_UNROLL for (int i = 0; i < height * registers; i++) sums[i % registers][i / registers] = tile[i];
            store_any_tile(results, top, real_elements(top, height, to.pixels), sums);
        }
    }
}

// Computes box number `item`.
INLINE void convolve_box(const Convolution *job, long item, const bool depthwise) {
    const Window window = job->window;
    const Boxes boxes = job->boxes;
    const Epilogue e = job->epilogue;
    const Epilogue epilogue = epilogue_of(0, e.column_sums, e.bias, 0, 0, e.multipliers, e.shifts, 0, e.scalars, 0);
    const long outputs = boxes.outputs, row_step = job->out_layout.row;
    int starts[BOX_PIXELS + 2 * LANES];
    uchar stage[STAGE_BYTES] __attribute__((aligned(64)));
    __builtin_assume(boxes.steps > 0);

    const long first = take_digit(&item, cdiv(outputs, boxes.panels * PANEL)) * boxes.panels * PANEL;
    const long left = take_digit(&item, cdiv(window.out[1], boxes.columns)) * boxes.columns;
    const long top = item * boxes.rows;  // counting the rows of all images
    const int rows = real_elements(top, boxes.rows, window.batch * window.out[0]);
    const int width = real_elements(left, boxes.columns, window.out[1]), pixels = rows * width;

    Region region = {job->image, job->image_at, .flip = boxes.flip, .fill = epilogue.scalars.a_zero_point};
    long n = top, y = take_digit(&n, window.out[0]), line = 0;
    region.line = n * boxes.lines_an_image + y * boxes.lines_a_row;
    region.left = left * window.stride[1] - window.before[1];
    region.width = boxes.line_pixels - (boxes.columns - width) * window.stride[1];
    region.first = real_elements(region.left, region.width, 0);
    region.end = real_elements(region.left, region.width, window.image[1]);
    for (int row = 0; row < rows; row++) {
        NO_UNROLL for (int x = 0; x < width; x += LANES)
            VSTORE(((int)(line * boxes.line_pixels) + (x + AS(int, LANE_NUMBERS)) * (int)window.stride[1]) * (int)boxes.pixel_bytes, starts + row * width + x);
        region.lines = line + boxes.lines_a_window;
        if (++y < window.out[0]) line += boxes.lines_a_row;
        else line = region.lines, y = 0;
    }
    VSTORE(SPLAT(int, 0), starts + pixels);  // the last tile's spare rows

    __global OUT_TYPE *const out = ROW(job->out, 0, top * window.out[1] + left);
    for (long channel = first; channel < AT_MOST(first + boxes.panels * PANEL, outputs); channel += PANEL) {
        if (depthwise || channel == first) stage_region(stage, &region, &window, &boxes, channel, depthwise);
        Results to = {out + channel, row_step, pixels, real_elements(channel, PANEL, outputs), .output = e.scalars.output};
        NO_UNROLL for (int j = 0; j * LANES < to.width; j++) {
            const Columns columns = load_columns(&epilogue, channel + j * LANES, real_elements(j * LANES, LANES, to.width));
            to.common[j] = columns.common, to.scales[j] = columns.scale;
        }
        __global const Register *const panel = job->filters + channel / LANES * boxes.steps;
        if (to.width > LANES) multiply_panel(&to, 2, stage, starts, job->taps, boxes.steps, panel, depthwise);
        else multiply_panel(&to, 1, stage, starts, job->taps, boxes.steps, panel, depthwise);
    }
}

OUT_OF_LINE void conv2d_box(const Convolution *job, long item) { convolve_box(job, item, false); }
OUT_OF_LINE void depthwise_conv2d_box(const Convolution *job, long item) { convolve_box(job, item, true); }
