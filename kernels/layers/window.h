// Sliding windows, as the operators' windows.py describes them. Padding is skipped, never stored.
#include "leftovers.h"

// Each pair is (along y, along x). `before` is the padding at the top and at the left.
typedef struct {
    long batch, channels, image[2], size[2], stride[2], dilation[2], before[2], out[2];
} Window;

// Where an image batch lies in its buffer, in elements. NCHW is NHWC with other strides.
typedef struct {
    long offset, n, y, x, c;
} Image;

#define PIXEL(name, batch, row, column, channel)                                 \
    (name + (name##_at.offset + (batch) * name##_at.n + (row) * name##_at.y +    \
             (column) * name##_at.x + (channel) * name##_at.c))

// An output pixel, and where its window starts in the image. n >= batch means there is none.
typedef struct {
    long n, y, x, top, left;
} Site;

INLINE Site locate_site(const Window *window, long index) {
    Site site;
    site.x = take_digit(&index, window->out[1]);
    site.y = take_digit(&index, window->out[0]);
    site.n = index;
    site.top = site.y * window->stride[0] - window->before[0];
    site.left = site.x * window->stride[1] - window->before[1];
    return site;
}

INLINE bool inside(long at, long size) { return at >= 0 && at < size; }

// A work-item takes VECTOR_SIZE channels of one output pixel, with the first block shifted. This
// takes those off its number, and leaves that of the pixel.
INLINE Span take_channels(long *item, const Window *window) {
    const long block = take_digit(item, cdiv(window->channels, VECTOR_SIZE));
    return shifted_block(block, VECTOR_SIZE, window->channels);
}

#define GET_CHANNELS(type, name, batch, row, column) \
    CONVERT(int, JOIN(load_, type)(PIXEL(name, batch, row, column, span.start), \
                                   name##_at.c, span.loads))
#define PUT_CHANNELS(type, name, value) \
    JOIN(store_, type)(value, PIXEL(name, site.n, site.y, site.x, span.start), \
                       name##_at.c, span.stores)
