// A convolution in float32, with the last bits of ONNX Runtime's. Equals the order Runs of
// lowpcl/tools/networks/onnx/float_sums.py.
//
//   out[pixel, c] = (the sum of all runs' sums, in order) + bias[c]
//   a run's sum   = fma(x[k], w[k, c], sum), from 0, over `run` terms k in order
//
// The image is padded already. Term k of a pixel lies at corners[pixel] + taps[k]. The weights are
// [panels, terms, VECTOR_SIZE], and the bias [panels, VECTOR_SIZE], filled up with zeros.
// A work-item takes one panel and PIXELS pixels, whose independent sums overlap in time.
#include "leftovers.h"

#ifdef FLOAT_CONVOLUTION
#if !(PIXELS >= 1 && PIXELS <= 8)
#error "build with -DPIXELS=<1 to 8>"
#endif

KERNEL float_convolution(__global float *out, long first_channel, long all_channels,
                         __global const float *image, __global const long *corners,
                         __global const long *taps, __global const float *w,
                         __global const float *bias, long pixels, long channels, long terms,
                         long run) {
    long panel = get_global_id(0);
    const long first = take_digit(&panel, cdiv(pixels, PIXELS)) * PIXELS;
    const int count = real_elements(panel * VECTOR_SIZE, VECTOR_SIZE, channels);
    if (!count) return;
    __global const float *windows[PIXELS];
    VEC(float) totals[PIXELS];
    ALWAYS_UNROLL for (int i = 0; i < PIXELS; i++) {
        windows[i] = image + corners[min(first + i, pixels - 1)];
        totals[i] = 0;
    }
    for (long start = 0; start < terms; start += run) {
        VEC(float) sums[PIXELS];
        ALWAYS_UNROLL for (int i = 0; i < PIXELS; i++) sums[i] = 0;
        for (long k = start; k < min(start + run, terms); k++) {
            const VEC(float) weights = VLOAD(w + (panel * terms + k) * VECTOR_SIZE);
            ALWAYS_UNROLL for (int i = 0; i < PIXELS; i++) {
                sums[i] = fma(SPLAT(float, windows[i][taps[k]]), weights, sums[i]);
            }
        }
        ALWAYS_UNROLL for (int i = 0; i < PIXELS; i++) totals[i] += sums[i];
    }
    for (int i = 0; i < PIXELS && first + i < pixels; i++) {
        __global float *row = out + (first + i) * all_channels + first_channel;
        const long channel = panel * VECTOR_SIZE;
        STORE(float, totals[i] + VLOAD(bias + channel), row + channel, count);
    }
}
#endif
