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

KERNEL NAME(__global X_TYPE *out, Image out_at, __global const X_TYPE *image, Image image_at,
            Window window, long low, long high, long centre) {
    long item = get_global_id(0);
    const Span span = take_channels(&item, &window);
    const Site site = locate_site(&window, item);
    if (site.n >= window.batch) return;
    const long top = AT_LEAST(site.top, 0);
    const long bottom = AT_MOST(site.top + window.size[0], window.image[0]);
    const long left = AT_LEAST(site.left, 0);
    const long right = AT_MOST(site.left + window.size[1], window.image[1]);
    VEC(int) sum = 0, pooled = SCHAR_MIN;
    for (long row = top; row < bottom; row++)
        for (long column = left; column < right; column++) {
            const VEC(int) value = GET_CHANNELS(X_TYPE, image, site.n, row, column);
            sum += value - (int)centre;
            pooled = AT_LEAST(pooled, value);
        }
#ifdef AVERAGE_POOL
    const int count = (bottom - top) * (right - left);
    const VEC(int) nudge = sum < 0 ? SPLAT(int, -count / 2) : SPLAT(int, count / 2);
    pooled = (sum + nudge) / count + (int)centre;
#endif
    PUT_CHANNELS(X_TYPE, out, CONVERT(X_TYPE, bound_int(pooled, low, high)));
}
#endif
