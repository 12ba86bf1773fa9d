// x86's short way from sums to bytes, for cpu/finish.h. It has the bits of apply_stage.

DEFINE_INSTRUCTION(vpmuldq)    // the even lanes' products, in 64 bits
DEFINE_INSTRUCTION(vpackssdw)  // the packs narrow two registers into one, and saturate
DEFINE_INSTRUCTION(vpacksswb)
DEFINE_INSTRUCTION(vpackuswb)
DEFINE_INSTRUCTION(vpaddsw)

typedef ulong Wide __attribute__((ext_vector_type(LANES / 2)));
typedef OUT_TYPE Narrow __attribute__((ext_vector_type(LANES * LANE_BYTES / sizeof(OUT_TYPE))));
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

// Whether the stage ends in bytes, and scales each column by less than a half.
INLINE bool has_short_way(Scale scale) {
    if (HOLD != HOLD_ALL || sizeof(OUT_TYPE) > 1) return false;
    if (!FIXED_POINT && ROUNDING != FLOAT32) return false;
    const VEC(int) too_large = FIXED_POINT ? scale.shift < 1 && scale.multiplier != 0
                                           : AS(float, scale.multiplier) >= 0.5f;
    return __builtin_reduce_max(AS(uint, too_large)) == 0;
}

// The even lanes' products with their nudges, in 64 bits: "All at once" in fixed_point.h.
INLINE Register nudged_product(Register sums, Register multiplier, Register shift,
                               bool negatives_count) {
    Wide nudge = (Wide)HIGH_MUL_HALF << (AS_WIDE(shift) & 31);
    if (ROUNDING != SINGLE) nudge += HIGH_MUL_HALF;
    Wide total = AS_WIDE(vpmuldq(sums, multiplier)) + nudge;
    if (negatives_count) total -= AS_WIDE(sums) & HIGH_MUL_ONE;  // that is each sum's sign bit
    return AS_REGISTER(total);
}

// sums times the scale, rounded. The result is below 2^30 in size.
INLINE Register scaled(Register sums, Scale scale, bool negatives_count) {
    if (ROUNDING == FLOAT32) {
        const VEC(float) real = CONVERT(float, AS(int, sums)) * AS(float, scale.multiplier);
        Register whole;
        __asm__("vcvtps2dq %1, %0" : "=v"(whole) : "v"(real));
        return whole;
    }
    const Register m = AS(uint, scale.multiplier);
    const Register shift = AS(uint, AT_LEAST(scale.shift, SPLAT(int, 1)));
    const Register even = nudged_product(sums, m, shift, negatives_count);
    const Register odd =
        nudged_product(sums.ODD_TWICE, m.ODD_TWICE, shift.ODD_TWICE, negatives_count);
    // Taking the upper words shifts right by 32, which is one more than 31.
    const Register upper_words = __builtin_shufflevector(even, odd, ODD_OF_BOTH);
    return AS(uint, AS(int, upper_words) >> AS(int, shift - 1));
}

// Four registers of sums make one of bytes.
INLINE Register to_bytes(const Register *sums, const int registers, const Scale *scales,
                         Output output, const bool negatives_count) {
    const Register zero_points = (output.offset & 0xFFFF) * 0x10001u;  // in both halves of a lane
    Register y[4];
    FULL_UNROLL for (int i = 0; i < 4; i++) {
        y[i] = scaled(sums[i], scales[i % registers], negatives_count);
    }
    const Register upper = vpaddsw(vpackssdw(y[0], y[1]), zero_points);
    const Register lower = vpaddsw(vpackssdw(y[2], y[3]), zero_points);
    const Register packed = IS_SIGNED(OUT_TYPE) ? vpacksswb(upper, lower) : vpackuswb(upper, lower);
    Narrow bytes = __builtin_astype(packed.UNINTERLEAVED, Narrow);
    bytes = AT_LEAST(bytes, (Narrow)(OUT_TYPE)output.min);
    return AS_REGISTER(AT_MOST(bytes, (Narrow)(OUT_TYPE)output.max));
}

// out[r][0 to width] = stage(sums[r]), for the first `rows` of sums[height][registers].
INLINE void store_short_way(__global uchar *out, long row_step, int rows, int width,
                            const Register *sums, const int height, const int registers,
                            const Scale *scales, Output output) {
    const int rows_at_once = 4 / registers;
    // After a ReLU, the ties of negative sums do not show.
    const bool negatives_count = TIES_GO_AWAY && output.min < output.offset;
    FULL_UNROLL for (int top = 0; top < height; top += rows_at_once) {
        const Register all = negatives_count ? to_bytes(sums, registers, scales, output, true)
                                             : to_bytes(sums, registers, scales, output, false);
        const VEC(uchar) quarters[4] = {AS(uchar, all.lo.lo), AS(uchar, all.lo.hi),
                                        AS(uchar, all.hi.lo), AS(uchar, all.hi.hi)};
        if (rows < height || width < registers * LANES) {
            FULL_UNROLL for (int i = 0; i < 4; i++) {
                const int r = i / registers;
                const int left = (i % registers) * LANES;
                if (top + r < rows) {
                    store_bytes(quarters[i], out + r * row_step + left, width - left);
                }
            }
        } else if (registers == 2) {
            *(__global Half *)out = all.lo;
            *(__global Half *)(out + row_step) = all.hi;
        } else {
            FULL_UNROLL for (int r = 0; r < 4; r++) VSTORE(quarters[r], out + r * row_step);
        }
        sums += 4;
        out += rows_at_once * row_step;
    }
}
