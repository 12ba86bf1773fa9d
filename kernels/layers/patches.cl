// Lays each window out as one row of a matrix, so that a convolution becomes a product.
// Equals patches in windows.py: out[n, y, x, ky, kx, c] = image[n, top + ky, left + kx, c],
// with taps `dilation` apart, and `fill` outside the image.
//
// One work-item copies one window, or a row of them. The image's lines are dense, so without
// dilation each line of a window is a single run of bytes, of which either end may be padding.
#include "fixed_point.h"
#include "window.h"

#ifdef PATCHES
// Runs are short. Their last vector overlaps the one before, which is quicker than single bytes.
#define FOR_RUN(count, vector, byte)                                             \
    if ((count) < VECTOR_SIZE)                                                   \
        for (long i = 0; i < (count); i++) byte;                                 \
    else                                                                         \
        for (long next = 0; next < (count); next += VECTOR_SIZE) {               \
            const long i = AT_MOST(next, (count) - VECTOR_SIZE);                 \
            vector;                                                              \
        }

INLINE void fill_run(__global uchar *to, long count, uchar fill) {
    FOR_RUN(count, STORE(uchar, SPLAT(uchar, fill), to + i, VECTOR_SIZE), to[i] = fill)
}

INLINE void copy_run(__global uchar *to, __global const uchar *from, long count) {
    FOR_RUN(count, STORE(uchar, LOAD(uchar, from + i, VECTOR_SIZE), to + i, VECTOR_SIZE),
            to[i] = from[i])
}

// `windows` is 1, or the width of the output.
KERNEL patches(__global uchar *out, __global const uchar *image, Image image_at, Window window,
               long fill, long windows) {
    const Site site = locate_site(&window, get_global_id(0) * windows);
    if (site.n >= window.batch) return;

    const long depth = window.channels;
    const long line = window.size[1] * depth;
    const long area = window.size[0] * line;
    out += (long)get_global_id(0) * windows * area;
    const long run = window.dilation[1] == 1 ? window.size[1] : 1;  // in pixels
    for (long ky = 0; ky < window.size[0]; ky++)
        for (long kx = 0; kx < window.size[1]; kx += run) {
            __global uchar *to = out + ky * line + kx * depth;
            const long y = site.top + ky * window.dilation[0];
            long x = site.left + kx * window.dilation[1];
            for (long i = 0; i < windows; i++, x += window.stride[1], to += area) {
                const long first = AT_LEAST(-x, 0);
                const long end = AT_MOST(window.image[1] - x, run);
                const bool real = inside(y, window.image[0]) && first < end;
                if (!real || end - first < run) fill_run(to, run * depth, fill);
                if (!real) continue;
                __global const uchar *const from = PIXEL(image, site.n, y, x + first, 0);
                copy_run(to + first * depth, from, (end - first) * depth);
            }
        }
}
#endif
