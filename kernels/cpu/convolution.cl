// One convolution, with a box for each work-item. convolution.h has the work and the options.

#if defined(CONV2D)
#define NAME conv2d
#elif defined(DEPTHWISE_CONV2D)
#define NAME depthwise_conv2d
#endif

#ifdef NAME
#include "convolution.h"

KERNEL NAME(__global OUT_TYPE *out, Layout out_layout, __global const uchar *image, Image image_at,
            __global const Register *filters, __global const int *taps, Window window,
            Boxes boxes, RESIDUAL_PARAMETERS, EPILOGUE_PARAMETERS) {
    const Convolution job = {out, out_layout, image, image_at, filters, taps, window, boxes,
                             {RESIDUAL_ARGUMENTS}, {EPILOGUE_ARGUMENTS}};
    JOIN(NAME, _box)(&job, get_global_id(0));
}
#endif
