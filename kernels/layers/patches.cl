// Lays each window out as one row of a matrix, so that a convolution becomes a product.
// Equals lowpcl.reference.layers.patches: out[n, y, x, ky, kx, c] = image[n, top + ky, left + kx, c],
// with taps `dilation` apart, and `fill` outside the image.
//
// One work-item copies one line ky of one window. The image's lines are dense, so without
// dilation that is a single run of bytes, of which either end may hang over the edge.
#include "window.h"

#ifdef PATCHES
INLINE void fill_run(__global uchar *to, long count, uchar fill) {
    for (; count >= VECTOR_SIZE; count -= VECTOR_SIZE, to += VECTOR_SIZE)
        STORE(uchar, SPLAT(uchar, fill), to, VECTOR_SIZE);
    for (long i = 0; i < count; i++) to[i] = fill;
}

INLINE void copy_run(__global uchar *to, __global const uchar *from, long count) {
    long i = 0;
    for (; i + VECTOR_SIZE <= count; i += VECTOR_SIZE)
        STORE(uchar, LOAD(uchar, from + i, VECTOR_SIZE), to + i, VECTOR_SIZE);
    for (; i < count; i++) to[i] = from[i];
}

KERNEL patches(__global uchar *out, __global const uchar *image, Image image_at, Window window,
               long fill) {
    long item = get_global_id(0);
    const long ky = take_digit(&item, window.size[0]);
    const Site site = locate_site(&window, item);
    if (site.n >= window.batch) return;

    const long depth = window.channels, y = site.top + ky * window.dilation[0];
    const long run = window.dilation[1] == 1 ? window.size[1] : 1;  // in pixels
    out += (long)get_global_id(0) * window.size[1] * depth;
    for (long kx = 0; kx < window.size[1]; kx += run, out += run * depth) {
        const long x = site.left + kx * window.dilation[1];
        const long first = x < 0 ? -x : 0;
        const long end = window.image[1] - x < run ? window.image[1] - x : run;
        if (!inside(y, window.image[0]) || first >= end) {
            fill_run(out, run * depth, fill);
            continue;
        }
        fill_run(out, first * depth, fill);
        copy_run(out + first * depth, PIXEL(image, site.n, y, x + first, 0), (end - first) * depth);
        fill_run(out + end * depth, (run - end) * depth, fill);
    }
}
#endif
