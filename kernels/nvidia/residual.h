// The lookup of plane.h on pieces of 16 bytes, for convolution.cl.
//
// The units that pick and shift are the busiest there, so the bytes are never unpacked: dp2a
// multiplies two of them by two 16-bit numbers. A slope has more bits, and takes two such steps.
#include "plane.h"

// As bounded_bytes in two instructions, for the bounds of OUT_TYPE.
INLINE uint saturated_bytes(int4 x) {
    uint word;
    __asm__("cvt.pack.sat." LETTER(OUT_TYPE) "8.s32.b32 %0, %4, %3, 0; "
            "cvt.pack.sat." LETTER(OUT_TYPE) "8.s32.b32 %0, %2, %1, %0;"
            : "=&r"(word) : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w));
    return word;
}

// The halves of both slopes, as dp2a takes them. It reads signed bytes as they are, so their flips
// are part of the level.
typedef struct {
    uint low_slopes, high_slopes, level;
} PackedPlane;

#define LOW_HALVES 0x5410
#define HIGH_HALVES 0x7632

INLINE PackedPlane pack_plane(Plane p) {
    PackedPlane packed;
    packed.low_slopes = pick_bytes(p.a_slope, p.b_slope, LOW_HALVES);
    // A low half is signed, so the high one is rounded to nearest.
    packed.high_slopes = pick_bytes(p.a_slope + 0x8000, p.b_slope + 0x8000, HIGH_HALVES);
    packed.level = (uint)p.level + (uint)p.a_flip * p.a_slope + (uint)p.b_flip * p.b_slope;
    return packed;
}

// sum + the halves of `slopes` times the first or the second two bytes of `pairs`.
#define DP2A(which)                                                 \
    __asm__("dp2a." which ".s32." LETTER(OUT_TYPE) "32 %0, %1, %2, %0;" \
            : "+r"(sum) : "r"(slopes), "r"(pairs))
INLINE uint dp2a(uint sum, uint slopes, uint pairs, const bool second) {
    if (second) DP2A("hi");
    else DP2A("lo");
    return sum;
}

// Four results. `least` keeps the smallest fraction, in the top bits of a word.
INLINE uint on_plane(uint a, uint b, Plane p, uint *least, const bool plain) {
    const PackedPlane packed = pack_plane(p);
    const uint pairs[2] = {pick_bytes(a, b, 0x5140), pick_bytes(a, b, 0x7362)};  // a0 b0 a1 b1, ...
    int whole[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const uint high = dp2a(0, packed.high_slopes, pairs[i / 2], i % 2);
        const uint height =
            dp2a(high * 0x10000 + packed.level, packed.low_slopes, pairs[i / 2], i % 2);
        *least = min(*least, height << (32 - p.bits));
        whole[i] = as_int(height) >> p.bits;
    }
    const int4 four = vload4(0, whole);
    return plain ? saturated_bytes(four) : bounded_bytes(four, p.low, p.high);
}

// Most planes have no doubt, and clamp to all of a byte. That saves a third of the instructions.
INLINE bool is_plain(Plane p) { return p.doubt == 0 && p.high - p.low == UCHAR_MAX; }

// Sets `doubtful` if the table has to decide any of the 16 results.
INLINE uint4 piece_on_plane(uint4 a, uint4 b, Plane p, bool *doubtful, const bool plain) {
    uint least = UINT_MAX;
    uint4 y;
    y.x = on_plane(a.x, b.x, p, &least, plain);
    y.y = on_plane(a.y, b.y, p, &least, plain);
    y.z = on_plane(a.z, b.z, p, &least, plain);
    y.w = on_plane(a.w, b.w, p, &least, plain);
    *doubtful = !plain && least < ((uint)p.doubt << (32 - p.bits));
    return y;
}

INLINE uint from_table(uint a, uint b, __global const uchar *table) {
    uint y[4];
    UNROLL for (int i = 0; i < 4; i++) {
        y[i] = table[(extend_byte(a, i, false) << 8) | extend_byte(b, i, false)];
    }
    return low_bytes(y[0], y[1], y[2], y[3]);
}

INLINE uint4 piece_from_table(uint4 a, uint4 b, __global const uchar *table) {
    return (uint4)(from_table(a.x, b.x, table), from_table(a.y, b.y, table),
                   from_table(a.z, b.z, table), from_table(a.w, b.w, table));
}
