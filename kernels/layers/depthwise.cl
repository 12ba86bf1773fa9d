// Convolves each channel with its own window of weights. Equals lowpcl.reference.depthwise_conv2d.
//
//   out[n, y, x, c] = stage(bias[c] +
//                           sum of (image[n, y', x', c] - zx) * (w[0, ky, kx, c] - zw[c]))
//
// A tap in the padding would add 0, so it is skipped. Each product is below 2^16 in size, and
// the sum is unsigned, so it wraps as the reference's does.
//
//   X_TYPE, W_TYPE      uchar or char
//   OUT_TYPE, ROUNDING  as in stages.h
#include "epilogue.h"
#include "window.h"

#ifdef DEPTHWISE
#if !defined(X_TYPE) || !defined(W_TYPE)
#error "build with -DX_TYPE and -DW_TYPE=<uchar or char>"
#endif

KERNEL depthwise(__global OUT_TYPE *out, Image out_at, __global const X_TYPE *image, Image image_at,
                 __global const W_TYPE *w, Image w_at, Window window, long zero_point,
                 EPILOGUE_PARAMETERS) {
    long item = get_global_id(0);
    const Span span = take_channels(&item, &window);
    const Site site = locate_site(&window, item);
    if (site.n >= window.batch) return;
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, 0);
    const Columns columns = load_columns(&epilogue, span.start, span.loads);
    VEC(uint) sums = 0;
    for (long ky = 0; ky < window.size[0]; ky++) {
        const long row = site.top + ky * window.dilation[0];
        if (!inside(row, window.image[0])) continue;
        for (long kx = 0; kx < window.size[1]; kx++) {
            const long column = site.left + kx * window.dilation[1];
            if (!inside(column, window.image[1])) continue;
            const VEC(int) x = GET_CHANNELS(X_TYPE, image, site.n, row, column);
            const VEC(int) weight = GET_CHANNELS(W_TYPE, w, 0, ky, kx);
            sums += AS(uint, (x - (int)zero_point) * (weight - AS(int, columns.b_zero_points)));
        }
    }
    PUT_CHANNELS(OUT_TYPE, out, CONVERT(OUT_TYPE, finish_columns(&epilogue, &columns, sums)));
}
#endif
