// One convolution, with a box for each work-item. convolution.h has the work and the options.

#if defined(CONV2D)
#define NAME conv2d
#define DEPTHWISE false
#elif defined(DEPTHWISE_CONV2D)
#define NAME depthwise_conv2d
#define DEPTHWISE true
#endif

#ifdef NAME
#include "convolution.h"

KERNEL NAME(__global OUT_TYPE *out, Layout out_layout, __global const uchar *image, Image image_at,
            __global const Register *filters, __global const int *taps, Window window,
            Boxes boxes, EPILOGUE_PARAMETERS) {
    const Convolution job = {out, out_layout, image, image_at, filters, taps, window, boxes, {EPILOGUE_ARGUMENTS}};
    uchar stage[STAGE_BYTES] __attribute__((aligned(64)));
    convolve_box(&job, get_global_id(0), stage, DEPTHWISE);
}
#endif
