// Between real weights [rows][k] and their blocks [rows][blocks][BYTES], as a BlockQArray holds
// them. Equals RoundedBlocks in lowpcl/presets/block_rules.py, and BlockQArray.reals.
//
//   quantize_blocks, 8 bits:  stored = round(real * inverse), with ties away from zero
//   quantize_blocks, 4 bits:  stored = clamp(floor(real * inverse + (zero + 0.5)), 0, 15)
//   dequantize_blocks:        real = (stored - zero) * scale
//
// A work-item writes one stored byte, or one real weight. Weights past k count as zeros.
//
//   VECTOR_SIZE 1; the rest as in weights.h
#include "weights.h"
#include "floats.h"

#define BYTES (BLOCK * BITS / 8)

#ifdef QUANTIZE_BLOCKS
INLINE int nibble(float steps, int zero) { return clamp((int)floor(steps + (zero + 0.5f)), 0, 15); }

KERNEL quantize_blocks(__global uchar *w, __global const float *reals,
                       __global const float *inverses, __global const char *zero_points,
                       long offset, long rows, long k) {
    const long index = get_global_id(0);
    const long block = index / BYTES;
    long row = block;
    const long low_at = take_digit(&row, cdiv(k, BLOCK)) * BLOCK + index % BYTES;
    if (row >= rows) return;

    const float low = low_at < k ? reals[row * k + low_at] * inverses[block] : 0;
    if (BITS == 8) {
        w[index] = nearest_away(low);
    } else {
        const long high_at = low_at + BYTES;
        const float high = high_at < k ? reals[row * k + high_at] * inverses[block] : 0;
        const int zero = ZERO_POINTS ? offset + zero_points[block] : offset;
        w[index] = nibble(low, zero) | (nibble(high, zero) << 4);
    }
}
#endif

#ifdef DEQUANTIZE_BLOCKS
KERNEL dequantize_blocks(__global float *reals, __global const uchar *w,
                         __global const Scale *scales, __global const char *zero_points,
                         long offset, long rows, long k) {
    long row = get_global_id(0);
    const long at = take_digit(&row, k);
    if (row >= rows) return;
    const long block = row * cdiv(k, BLOCK) + at / BLOCK;
    const int place = at % BLOCK;

    const uchar byte = w[block * BYTES + place % BYTES];
    int stored = (char)byte;
    if (BITS == 4) stored = place < BYTES ? byte & 15 : byte >> 4;
    const int zero = ZERO_POINTS ? offset + zero_points[block] : offset;
    reals[row * k + at] = (stored - zero) * READ_SCALE(scales + block);
}
#endif
