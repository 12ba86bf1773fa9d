// Finishing and storing sums. In a layer with few terms, this takes longer than the multiplications.
// So the usual stages, which end in bytes and scale by less than a half, have a short way to the
// bits of apply_stage. All others go through that.
#include "stages.h"
#include "tile.h"

#if ISA == DOTPROD
#define has_short_way(scale) false
#define store_short_way(...)
#else
DEFINE_INSTRUCTION(vpmuldq)    // the even lanes' products, in 64 bits
DEFINE_INSTRUCTION(vpackssdw)  // the packs narrow two registers into one, and saturate
DEFINE_INSTRUCTION(vpacksswb)
DEFINE_INSTRUCTION(vpackuswb)
DEFINE_INSTRUCTION(vpaddsw)
typedef ulong Wide __attribute__((ext_vector_type(LANES / 2)));
typedef OUT_TYPE Narrow __attribute__((ext_vector_type(LANES * 4 / sizeof(OUT_TYPE))));
typedef uint Half __attribute__((ext_vector_type(LANES / 2), aligned(1), may_alias));
#define AS_WIDE(x) __builtin_astype(x, Wide)
#define AS_REGISTER(x) __builtin_astype(x, Register)

// Packs work within each 16 bytes, which leaves four registers interleaved in groups of four lanes.
#if LANES == 8
#define UNINTERLEAVED s04152637
#define ODD_TWICE s11335577
#define ODD_OF_BOTH 1, 9, 3, 11, 5, 13, 7, 15
#else
#define UNINTERLEAVED s048c159d26ae37bf
#define ODD_TWICE s1133557799bbddff
#define ODD_OF_BOTH 1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31
#endif

#define TIES_GO_AWAY (ROUNDING == DOUBLE || ROUNDING == DOUBLE_SATURATING)
#define FIXED_POINT (TIES_GO_AWAY || ROUNDING == DOUBLE_UP || ROUNDING == SINGLE)

INLINE bool has_short_way(Scale scale) {
    if (HOLD != HOLD_ALL || sizeof(OUT_TYPE) > 1 || !(FIXED_POINT || ROUNDING == FLOAT32)) return false;
    const VEC(int) fails = FIXED_POINT ? scale.shift < 1 && scale.multiplier != 0 : AS(float, scale.multiplier) >= 0.5f;
    return __builtin_reduce_max(AS(uint, fails)) == 0;
}

// Each fixed-point rule adds a half and shifts right, once or twice. The additions can all be made
// first, in 64 bits. A negative sum gets 2^31 less if its second tie goes away from zero.
INLINE Register scaled_product(Register sums, Register multiplier, Register shift, bool negatives_count) {
    const Wide half_step = (Wide)(1L << 30) << (AS_WIDE(shift) & 31);
    Wide total = AS_WIDE(vpmuldq(sums, multiplier)) + (half_step + (ROUNDING == SINGLE ? 0 : 1L << 30));
    if (negatives_count) total -= AS_WIDE(sums) & 1L << 31;
    return AS_REGISTER(total);
}

// sums times the scale, rounded. The result is below 2^30 in size.
INLINE Register scaled(Register sums, Scale scale, bool negatives_count) {
    if (ROUNDING == FLOAT32) {
        Register whole;
        __asm__("vcvtps2dq %1, %0" : "=v"(whole) : "v"(CONVERT(float, AS(int, sums)) * AS(float, scale.multiplier)));
        return whole;
    }
    const Register m = AS(uint, scale.multiplier), shift = AS(uint, AT_LEAST(scale.shift, SPLAT(int, 1)));
    const Register even = scaled_product(sums, m, shift, negatives_count);
    const Register odd = scaled_product(sums.ODD_TWICE, m.ODD_TWICE, shift.ODD_TWICE, negatives_count);
    return AS(uint, AS(int, __builtin_shufflevector(even, odd, ODD_OF_BOTH)) >> AS(int, shift - 1));
}

// Four registers of sums make one of bytes.
INLINE Register to_bytes(const Register *sums, const int registers, const Scale *scales, Output output,
                         const bool negatives_count) {
    const Register zero_point = (output.offset & 0xFFFF) * 0x10001u;
    Register y[4];
    FULL_UNROLL for (int i = 0; i < 4; i++) y[i] = scaled(sums[i], scales[i % registers], negatives_count);
    const Register upper = vpaddsw(vpackssdw(y[0], y[1]), zero_point), lower = vpaddsw(vpackssdw(y[2], y[3]), zero_point);
    const Register packed = (OUT_TYPE)-1 < 0 ? vpacksswb(upper, lower) : vpackuswb(upper, lower);
    const Narrow bytes = AT_LEAST(__builtin_astype(packed.UNINTERLEAVED, Narrow), (Narrow)(OUT_TYPE)output.min);
    return AS_REGISTER(AT_MOST(bytes, (Narrow)(OUT_TYPE)output.max));
}

// out[r][0 to width] = stage(sums[r]), for the first `rows` of sums[height][registers].
INLINE void store_short_way(__global uchar *out, long row_step, int rows, int width, const Register *sums,
                            const int height, const int registers, const Scale *scales, Output output) {
    FULL_UNROLL for (int top = 0; top < height; top += 4 / registers, sums += 4, out += 4 / registers * row_step) {
        const bool negatives_count = TIES_GO_AWAY && output.min < output.offset;  // after a ReLU, their ties do not show
        const Register all = negatives_count ? to_bytes(sums, registers, scales, output, true)
                                             : to_bytes(sums, registers, scales, output, false);
        const VEC(uchar) quarters[4] = {AS(uchar, all.lo.lo), AS(uchar, all.lo.hi), AS(uchar, all.hi.lo), AS(uchar, all.hi.hi)};
        if (rows < height || width < registers * LANES)
            FULL_UNROLL for (int i = 0; i < 4; i++) {
                const int r = i / registers, left = i % registers * LANES;
                if (top + r < rows) store_bytes(quarters[i], out + r * row_step + left, width - left);
            }
        else if (registers == 2) *(__global Half *)out = all.lo, *(__global Half *)(out + row_step) = all.hi;
        else FULL_UNROLL for (int r = 0; r < 4; r++) VSTORE(quarters[r], out + r * row_step);
    }
}
#endif

// The same for one register a row, and any stage. `sums` must have room for whole fours.
INLINE void store_column(__global OUT_TYPE *out, long row_step, int rows, int width, const Register *sums,
                         Scale scale, Output output) {
    if (has_short_way(scale))
        NO_UNROLL for (int r = 0; r < rows; r += 4)
            store_short_way((__global uchar *)out + r * row_step, row_step, rows - r, width, sums + r, 4, 1, &scale, output);
    else
        NO_UNROLL for (int r = 0; r < rows; r++)
            STORE(OUT_TYPE, CONVERT(OUT_TYPE, apply_stage(AS(int, sums[r]), scale, output)), out + r * row_step, width);
}
