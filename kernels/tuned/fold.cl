// Packs an image whose pixels are not whole pieces of 16 aligned bytes, for nvidia/convolution.cl.
// Each window, without dilation, becomes one pixel: its bytes in order, then `fill` up to a whole
// piece. Padding is `fill` too. The windows do not overlap, so no byte is copied twice.
//
// One work-item writes one piece. An image spans less than 2^31 bytes.
//
//   VECTOR_SIZE  16
#include "layers/window.h"

#if VECTOR_SIZE != 16
#error "build with -DVECTOR_SIZE=16"
#endif

#ifdef FOLD
#define PIECE VECTOR_SIZE

KERNEL fold(__global uint4 *out, __global const uchar *image, Image image_at, Window window,
            long fill) {
    const int channels = window.channels;
    const int height = window.size[0], width = window.size[1];
    long item = get_global_id(0);
    long term = PIECE * take_digit(&item, cdiv(height * width * channels, PIECE));
    const Site site = locate_site(&window, item);
    if (site.n >= window.batch) return;

    __global const uchar *const first = PIXEL(image, site.n, 0, 0, 0);
    int c = take_digit(&term, channels);
    int kx = take_digit(&term, width);
    int ky = term;
    uchar bytes[PIECE];
    UNROLL for (int i = 0; i < PIECE; i++) {
        const uint y = site.top + ky, x = site.left + kx;  // padding before the image wraps around
        const int at = y * (uint)image_at.y + x * (uint)image_at.x + c * (uint)image_at.c;
        // With & there is no branch, behind which each load would wait for the one before.
        const bool real = (ky < height) & (y < (uint)window.image[0]) & (x < (uint)window.image[1]);
        bytes[i] = real ? first[at] : fill;
        c++;
        if (c == channels) {
            c = 0;
            kx++;
        }
        if (kx == width) {
            kx = 0;
            ky++;
        }
    }
    out[get_global_id(0)] = as_uint4(vload16(0, bytes));
}
#endif
