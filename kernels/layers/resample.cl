// Each output pixel is taken from the image, or blended from four neighbours, as the host's tables
// say. Both images are dense NHWC. Equals Resample among the operators.
//
// On a GPU, a work-item makes VECTOR_SIZE channels of one pixel, with the first block shifted. On a
// CPU it makes a whole row, so its blocks may overlap, and none needs a partial store.
//
//   X_TYPE  uchar or char
//   One guard for each kind: PICK, BLEND_AWAY, BLEND_UP, BLEND_FLOAT32 or BLEND_FLOAT32_WEIGHTS
#include "fixed_point.h"
#include "leftovers.h"

#ifndef X_TYPE
#error "build with -DX_TYPE=<uchar or char>"
#endif

// Along one axis: the two lines to read, and the share of the second.
typedef struct {
    int first, second;
    float share;
} Tap;

// a and b are the upper neighbours; v is the share of the lower ones, and u of those on the right.
#define BLEND \
    INLINE VEC(int) blend(VEC(int) a, VEC(int) b, VEC(int) c, VEC(int) d, float v, float u)
#define F(x) CONVERT(float, x)

// For shares that are whole 2048ths. The weights add up to 2^22, so the sum is below 2^30.
INLINE VEC(int) weighted(VEC(int) a, VEC(int) b, VEC(int) c, VEC(int) d, int v, int u) {
    return (a * 2048 + (b - a) * u) * (2048 - v) + (c * 2048 + (d - c) * u) * v;
}

#if defined(PICK)
#define NAME pick
BLEND { return a; }
#elif defined(BLEND_AWAY)
#define NAME blend_away
BLEND { return rounding_shift(weighted(a, b, c, d, v * 2048, u * 2048), SPLAT(int, 22)); }
#elif defined(BLEND_UP)
#define NAME blend_up
BLEND { return (weighted(a, b, c, d, v * 2048, u * 2048) + (1 << 21)) >> 22; }
#elif defined(BLEND_FLOAT32)
#define NAME blend_float32
BLEND {
    return CONVERT(int, F(a) * (1 - v) * (1 - u) + F(c) * v * (1 - u) + F(b) * (1 - v) * u +
                            F(d) * v * u + 0.5f);
}
#elif defined(BLEND_FLOAT32_WEIGHTS)
#define NAME blend_float32_weights
BLEND {
    return CONVERT(int, F(a) * ((1 - v) * (1 - u)) + F(b) * ((1 - v) * u) + F(c) * (v * (1 - u)) +
                            F(d) * (v * u) + 0.5f);
}
#endif

#ifdef NAME
// `upper` and `lower` are rows of the image, and `out` is a pixel.
INLINE void make_block(__global X_TYPE *out, __global const X_TYPE *upper,
                       __global const X_TYPE *lower, float share, Tap column, long channels,
                       Span span) {
    const long left = column.first * channels + span.start;
    const long right = column.second * channels + span.start;
#define AT(p) CONVERT(int, LOAD(X_TYPE, p, span.loads))
    const VEC(int) blended = blend(AT(upper + left), AT(upper + right), AT(lower + left),
                                   AT(lower + right), share, column.share);
    STORE(X_TYPE, CONVERT(X_TYPE, blended), out + span.start, span.stores);
}

KERNEL NAME(__global X_TYPE *out, long out_offset, __global const X_TYPE *image, long image_offset,
            __global const Tap *rows, __global const Tap *columns, long batch, long height,
            long width, long channels, long out_height, long out_width) {
    const long blocks = cdiv(channels, VECTOR_SIZE);
    long item = get_global_id(0);
#ifdef GPU
    const long block = take_digit(&item, blocks), x = take_digit(&item, out_width);
#endif
    out += out_offset + item * out_width * channels;
    const long y = take_digit(&item, out_height), line = width * channels;
    if (item >= batch) return;
    const Tap row = rows[y];
    image += image_offset + item * height * line;
#ifndef GPU
    for (long x = 0; x < out_width; x++)
        for (long block = 0; block < blocks; block++)
#endif
        {
            Span span = shifted_block(block, VECTOR_SIZE, channels);
#ifndef GPU
            span.stores = span.loads;
#endif
            make_block(out + x * channels, image + row.first * line, image + row.second * line,
                       row.share, columns[x], channels, span);
        }
}
#endif
