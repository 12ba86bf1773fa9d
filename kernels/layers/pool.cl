// The largest or the average stored integer of each window, clamped to [low, high]. Positions in
// the padding do not count. Equals lowpcl.reference.pool2d, with unchanged parameters.
//
// The average rounds ties away from `centre`. The host allows at most 2^23 terms, so the sum fits.
//
//   X_TYPE  uchar or char
//   One guard for each kind: MAX_POOL or AVERAGE_POOL
#include "fixed_point.h"
#include "window.h"

#if defined(MAX_POOL)
#define NAME max_pool
#elif defined(AVERAGE_POOL)
#define NAME average_pool
#endif

#ifdef NAME
#ifndef X_TYPE
#error "build with -DX_TYPE=<uchar or char>"
#endif

typedef struct {
    VEC(int) sum, largest;
} Pooled;

// `corner` is the window's first real pixel. A GPU reads aligned channels with the count WHOLE.
INLINE Pooled pool_window(__global const X_TYPE *corner, const Image *at, long height, long width,
                          int centre, const int count) {
    Pooled pooled = {SPLAT(int, 0), SPLAT(int, SCHAR_MIN)};
    for (long row = 0; row < height; row++) {
        for (long column = 0; column < width; column++) {
            __global const X_TYPE *const p = corner + row * at->y + column * at->x;
            VEC(int) value;
            if (count == WHOLE) value = LOAD_WHOLE_AS_INT(X_TYPE, p);
            else value = CONVERT(int, JOIN(load_, X_TYPE)(p, at->c, count));
            pooled.sum += value - centre;
            pooled.largest = AT_LEAST(pooled.largest, value);
        }
    }
    return pooled;
}

KERNEL NAME(__global X_TYPE *out, Image out_at, __global const X_TYPE *image, Image image_at,
            Window window, long low, long high, long centre) {
    long item = get_global_id(0);
    const Span span = take_channels(&item, &window);
    const Site site = locate_site(&window, item);
    if (site.n >= window.batch) return;
    const long top = AT_LEAST(site.top, 0), left = AT_LEAST(site.left, 0);
    const long height = AT_MOST(site.top + window.size[0], window.image[0]) - top;
    const long width = AT_MOST(site.left + window.size[1], window.image[1]) - left;

    __global const X_TYPE *const corner = PIXEL(image, site.n, top, left, span.start);
    const bool whole = image_at.c == 1 && span.loads == VECTOR_SIZE &&
                       ALL_ALIGNED(VEC(X_TYPE), corner, image_at.y | image_at.x);
    Pooled pooled;
    if (whole) pooled = pool_window(corner, &image_at, height, width, centre, WHOLE);
    else pooled = pool_window(corner, &image_at, height, width, centre, span.loads);
#ifdef AVERAGE_POOL
    const int count = height * width;
    const VEC(int) nudge = pooled.sum < 0 ? SPLAT(int, -count / 2) : SPLAT(int, count / 2);
    const VEC(int) y = (pooled.sum + nudge) / count + (int)centre;
#else
    const VEC(int) y = pooled.largest;
#endif
    PUT_CHANNELS(X_TYPE, out, CONVERT(X_TYPE, bound_int(y, low, high)));
}
#endif
