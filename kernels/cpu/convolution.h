// Convolutions on an x86 or Arm processor, with no matrix of patches. Each equals the function of
// lowpcl.reference that has its name: conv2d or depthwise_conv2d.
//
// The unit of work is a box of output pixels: several whole rows, or part of one. A thread first
// copies the lines of the image under them to a private stage, as unsigned terms (signed on Arm)
// with the zero point around them. There all windows look alike: step s of the window that begins
// at byte `start` is the lane at start + taps[s]. That is a row of A for the inner loop in tile.h.
//
//   conv2d            a line holds whole pixels, and a lane neighbouring terms of it
//   depthwise_conv2d  a line holds one panel's channels, and a lane one channel of several lines
//
// On x86 it may then add a residual to the box, as plane.h says, while that is in the cache.
//
// filters.cl packs B to match, with zeros for any terms that a lane has beyond the window.
//
//   STAGE_BYTES, BOX_PIXELS  the most that a box may have
//   ISA, VECTOR_SIZE         as in tile.h, but not AMX
//   OUT_TYPE, ROUNDING       as in stages.h
#include "epilogue.h"
#include "finish.h"
#include "layers/window.h"
#include "plane.h"
#if ISA != DOTPROD
#include "x86/plane_runs.h"
#endif

#if !(STAGE_BYTES > 0 && BOX_PIXELS > 0) || ISA == AMX
#error "build with -DSTAGE_BYTES and -DBOX_PIXELS=<the largest box>, and an ISA other than AMX"
#endif

#define PANEL (2 * LANES)
// A tile is MR pixels by a panel. Where 16 registers could not hold that, it has fewer pixels.
#define MR 8
#define SHORTER_MR 6

// As the host plans them. Only every line_step-th row of the padded image is read.
typedef struct {
    long rows, columns, panels;  // of a whole box
    long line_step, lines_a_row, lines_a_window, lines_an_image;
    long line_pixels, pixel_bytes, steps, outputs;
    long flip;  // SIGN_BIT for an image of the other sign than the stage: its top bits are flipped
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
    Residual residual;  // its pointers are null if there is none
    Epilogue epilogue;  // before its offsets are applied
} Convolution;

#include "staging.h"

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
    NO_UNROLL for (int j = 0; j * LANES < to->width; j++) {
        __global OUT_TYPE *const out = to->out + top * to->row_step + j * LANES;
        const int width = real_elements(j * LANES, LANES, to->width);
        store_column(out, to->row_step, rows, width, sums[j], to->scales[j], to->output);
    }
}

// The windows at `starts` times a panel of B. Most sums become bytes without leaving the registers.
INLINE void multiply_panel(const Results *results, const int registers, const uchar *stage,
                           const int *starts, __global const int *taps, long steps,
                           __global const Register *panel, const bool depthwise) {
    const Results to = *results;
    const int height = registers == 2 && LANES == 8 ? SHORTER_MR : MR;
    const bool can_store = LANES == 16 || to.width >= registers * LANES;  // AVX2 has no masks
    const bool is_short =
        has_short_way(to.scales[0]) && has_short_way(to.scales[registers - 1]) && can_store;
    NO_UNROLL for (long top = 0; top < to.pixels; top += height) {
        long windows[MR];
        Register tile[MR * 2], b[2];
        FULL_UNROLL for (int r = 0; r < height; r++) windows[r] = starts[top + r];
        FULL_UNROLL for (int i = 0; i < height * registers; i++) tile[i] = to.common[i % registers];
        NO_UNROLL for (long step = 0; step < steps; step++) {
            FULL_UNROLL for (int j = 0; j < registers; j++) b[j] = panel[step * 2 + j];
            multiply_step(tile, height, registers, stage + taps[step], windows, depthwise, b, true);
        }
        if (__builtin_expect(is_short && top + height <= to.pixels, true)) {
            store_short_way((__global uchar *)to.out + top * to.row_step, to.row_step, height,
                            to.width, tile, height, registers, to.scales, to.output);
        } else {
            Register sums[2][MR];
            FULL_UNROLL for (int i = 0; i < height * registers; i++) {
                sums[i % registers][i / registers] = tile[i];
            }
            store_any_tile(results, top, real_elements(top, height, to.pixels), sums);
        }
    }
}

// A box's output pixels. `top` counts the rows of all images.
typedef struct {
    long top, left;
    int rows, width;
} Box;

// The region under a box. `starts` gets the byte of the stage at which each window begins.
INLINE Region find_windows(int *starts, const Convolution *job, const Window *window,
                           const Boxes *boxes, Box box) {
    long n = box.top;
    long y = take_digit(&n, window->out[0]);
    Region region = {job->image, job->image_at};
    region.flip = boxes->flip;
    region.fill = job->epilogue.scalars.a_zero_point;
    region.line = n * boxes->lines_an_image + y * boxes->lines_a_row;
    region.left = box.left * window->stride[1] - window->before[1];
    region.width = boxes->line_pixels - (boxes->columns - box.width) * window->stride[1];
    region.first = real_elements(region.left, region.width, 0);
    region.end = real_elements(region.left, region.width, window->image[1]);

    long line = 0;
    for (int row = 0; row < box.rows; row++) {
        NO_UNROLL for (int x = 0; x < box.width; x += LANES) {
            const VEC(int) columns = (x + AS(int, LANE_NUMBERS)) * (int)window->stride[1];
            const VEC(int) pixels = (int)(line * boxes->line_pixels) + columns;
            VSTORE(pixels * (int)boxes->pixel_bytes, starts + row * box.width + x);
        }
        region.lines = line + boxes->lines_a_window;
        y++;
        if (y < window->out[0]) {
            line += boxes->lines_a_row;
        } else {  // the next image shares no line with this one
            line = region.lines;
            y = 0;
        }
    }
    VSTORE(SPLAT(int, 0), starts + box.rows * box.width);  // the last tile's spare rows
    return region;
}

// Channels [first, end) of some neighbouring pixels. `out` is dense.
INLINE void add_residual(const Convolution *job, long pixel, long pixels, long first, long end) {
#if ISA != DOTPROD
    __global uchar *const y = (__global uchar *)job->out;
    const long channels = job->boxes.outputs;
    const long adjacent = end - first == channels ? pixels : 1;  // pixels that one call takes
    NO_UNROLL for (long i = pixel; i < pixel + pixels; i += adjacent) {
        const long last = i + adjacent - 1;
        look_up_runs(y, y, &job->residual, i * channels + first, last * channels + end);
    }
#endif
}

// Computes box number `item`.
INLINE void convolve_box(const Convolution *job, long item, const bool depthwise) {
    const Window window = job->window;
    const Boxes boxes = job->boxes;
    const Epilogue e = job->epilogue;
    // The null pointers tell the compiler that there are no terms for single rows.
    const Epilogue epilogue =
        epilogue_of(0, e.column_sums, e.bias, 0, 0, e.multipliers, e.shifts, 0, e.scalars, 0);
    int starts[BOX_PIXELS + 2 * LANES];
    uchar stage[STAGE_BYTES] __attribute__((aligned(CACHE_LINE)));
    __builtin_assume(boxes.steps > 0);

    const long box_channels = boxes.panels * PANEL;
    const long first = take_digit(&item, cdiv(boxes.outputs, box_channels)) * box_channels;
    const long end = AT_MOST(first + box_channels, boxes.outputs);
    Box box;
    box.left = take_digit(&item, cdiv(window.out[1], boxes.columns)) * boxes.columns;
    box.top = item * boxes.rows;
    box.rows = real_elements(box.top, boxes.rows, window.batch * window.out[0]);
    box.width = real_elements(box.left, boxes.columns, window.out[1]);
    const Region region = find_windows(starts, job, &window, &boxes, box);

    const long pixel = box.top * window.out[1] + box.left;
    __global OUT_TYPE *const out = ROW(job->out, 0, pixel);
    for (long channel = first; channel < end; channel += PANEL) {
        if (depthwise || channel == first) {
            stage_region(stage, &region, &window, &boxes, channel, depthwise);
        }
        Results to = {out + channel, job->out_layout.row, .output = e.scalars.output};
        to.pixels = box.rows * box.width;
        to.width = real_elements(channel, PANEL, boxes.outputs);
        NO_UNROLL for (int j = 0; j * LANES < to.width; j++) {
            const int width = real_elements(j * LANES, LANES, to.width);
            const Columns columns = load_columns(&epilogue, channel + j * LANES, width);
            to.common[j] = columns.common;
            to.scales[j] = columns.scale;
        }
        __global const Register *const panel = job->filters + (channel / LANES) * boxes.steps;
        if (to.width > LANES) {
            multiply_panel(&to, 2, stage, starts, job->taps, boxes.steps, panel, depthwise);
        } else {
            multiply_panel(&to, 1, stage, starts, job->taps, boxes.steps, panel, depthwise);
        }
    }
    if (job->residual.b) add_residual(job, pixel, box.rows * box.width, first, end);
}

OUT_OF_LINE void conv2d_box(const Convolution *job, long item) {
    convolve_box(job, item, false);
}

OUT_OF_LINE void depthwise_conv2d_box(const Convolution *job, long item) {
    convolve_box(job, item, true);
}
