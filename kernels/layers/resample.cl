// Each output pixel is taken from the image, or blended from four neighbours, as tables of the
// host say. One work-item makes VECTOR_SIZE channels. Equals Resample in lowpcl.operators.
//
//   X_TYPE  uchar or char
//   One guard for each kind: PICK, BLEND_AWAY, BLEND_UP, BLEND_FLOAT32 or BLEND_FLOAT32_WEIGHTS
#include "fixed_point.h"
#include "window.h"

#ifndef X_TYPE
#error "build with -DX_TYPE=<uchar or char>"
#endif

// Along one axis: the two lines to read, and the share of the second.
typedef struct {
    int first, second;
    float share;
} Tap;

#define PARAMETERS                                                                          \
    __global X_TYPE *out, Image out_at, __global const X_TYPE *image, Image image_at,       \
        Window window, __global const Tap *rows, __global const Tap *columns
#define NEIGHBOUR(row, column) \
    GET_CHANNELS(X_TYPE, image, site.n, rows[site.y].row, columns[site.x].column)

#if defined(PICK)
KERNEL pick(PARAMETERS) {
    LOCATE_CHANNELS;
    PUT_CHANNELS(X_TYPE, out, CONVERT(X_TYPE, NEIGHBOUR(first, first)));
}
#elif defined(BLEND_AWAY)
#define NAME blend_away
#elif defined(BLEND_UP)
#define NAME blend_up
#elif defined(BLEND_FLOAT32)
#define NAME blend_float32
#elif defined(BLEND_FLOAT32_WEIGHTS)
#define NAME blend_float32_weights
#endif

#ifdef NAME
#if defined(BLEND_AWAY) || defined(BLEND_UP)
// Shares are whole 2048ths, so the weights add up to 2^22 and the sum of bytes is below 2^30.
INLINE VEC(int) blend(VEC(int) a, VEC(int) b, VEC(int) c, VEC(int) d, float down, float right) {
    const int v = (int)(down * 2048), u = (int)(right * 2048);
    const VEC(int) sum = (a * (2048 - u) + b * u) * (2048 - v) + (c * (2048 - u) + d * u) * v;
#ifdef BLEND_AWAY
    return rounding_shift(sum, SPLAT(int, 22));
#else
    return rounding_shift_up(sum, SPLAT(int, 22));
#endif
}
#else
// The two orders round differently. Both add a half, and then drop the fraction.
INLINE VEC(int) blend(VEC(int) a, VEC(int) b, VEC(int) c, VEC(int) d, float v, float u) {
#define F(x) CONVERT(float, x)
#ifdef BLEND_FLOAT32
    const VEC(float) sum = F(a) * (1 - v) * (1 - u) + F(c) * v * (1 - u) + F(b) * (1 - v) * u + F(d) * v * u;
#else
    const VEC(float) sum =
        F(a) * ((1 - v) * (1 - u)) + F(b) * ((1 - v) * u) + F(c) * (v * (1 - u)) + F(d) * (v * u);
#endif
    return CONVERT(int, sum + 0.5f);
}
#endif

KERNEL NAME(PARAMETERS) {
    LOCATE_CHANNELS;
    const VEC(int) blended = blend(NEIGHBOUR(first, first), NEIGHBOUR(first, second),
                                   NEIGHBOUR(second, first), NEIGHBOUR(second, second),
                                   rows[site.y].share, columns[site.x].share);
    PUT_CHANNELS(X_TYPE, out, CONVERT(X_TYPE, blended));
}
#endif
