// NVIDIA's forms of the shared primitives, as inline PTX. vectors.h says how they replace those.

// The compiler splits a vector of bytes into narrow accesses even when it is aligned, and sees
// through casts. Assembly keeps the width.
INLINE void read_words(uint *w, __global const void *p, int words) {
    if (words == 1)
        __asm__ volatile("ld.global.u32 %0, [%1];" : "=r"(w[0]) : "l"(p));
    else if (words == 2)
        __asm__ volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(p));
    else
        UNROLL for (int i = 0; i < words; i += 4)
            __asm__ volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(w[i]), "=r"(w[i + 1]), "=r"(w[i + 2]), "=r"(w[i + 3])
                         : "l"((__global const uint *)p + i));
}

INLINE void write_words(const uint *w, __global void *p, int words) {
    if (words == 1)
        __asm__ volatile("st.global.u32 [%1], %0;" ::"r"(w[0]), "l"(p));
    else if (words == 2)
        __asm__ volatile("st.global.v2.u32 [%2], {%0, %1};" ::"r"(w[0]), "r"(w[1]), "l"(p));
    else
        UNROLL for (int i = 0; i < words; i += 4)
            __asm__ volatile("st.global.v4.u32 [%4], {%0, %1, %2, %3};" ::"r"(w[i]), "r"(w[i + 1]),
                         "r"(w[i + 2]), "r"(w[i + 3]), "l"((__global uint *)p + i));
}

// Each hex digit of `choice` names a byte of low and high; with 8 added, copies of its sign.
INLINE uint pick_bytes(uint low, uint high, uint choice) {
    __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(choice));
    return low;
}

// Byte i of a word, as an int.
INLINE int extend_byte(uint word, int i, bool is_signed) {
    const uint above = is_signed ? 8 + i : 4;  // copies of its sign, or a byte of 0
    return pick_bytes(word, 0, above * 0x1110 + i);
}

// Aligned bytes as ints, in one instruction each.
INLINE VEC(int) read_bytes_as_int(__global const void *p, bool is_signed) {
    uint words[4];
    int lanes[VECTOR_SIZE];
    read_words(words, p, VECTOR_SIZE / 4);
    UNROLL for (int i = 0; i < VECTOR_SIZE; i++) {
        lanes[i] = extend_byte(words[i / 4], i % 4, is_signed);
    }
    return VLOAD(lanes);
}
#define LOAD_WHOLE_AS_INT(type, p)                                                 \
    (sizeof(type) == 1 && VECTOR_SIZE >= 4 ? read_bytes_as_int(p, IS_SIGNED(type)) \
                                           : CONVERT(int, LOAD(type, p, WHOLE)))

#define WORDS(vector) union { vector whole; uint words[(sizeof(vector) + 3) / 4]; }
#define ALIGNMENT(vector) (sizeof(vector) < 16 ? sizeof(vector) : 16)
#define READ_ALIGNED(vector, p) \
    ({ WORDS(vector) moved; read_words(moved.words, p, sizeof(vector) / 4); moved.whole; })
#define WRITE_ALIGNED(vector, value, p) \
    ({ WORDS(vector) moved = {value}; write_words(moved.words, p, sizeof(vector) / 4); })

#ifdef DOT_DP4A
#define dot4 dp4a
#define DP4A(types) __asm__("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
INLINE uint dp4a(uint sum, uint a, uint b, bool a_signed, bool b_signed) {
    if (a_signed && b_signed) DP4A("s32.s32");
    else if (a_signed) DP4A("s32.u32");
    else if (b_signed) DP4A("u32.s32");
    else DP4A("u32.u32");
    return sum;
}
#endif

// x < 0 ? a : b, by a multiplication: the units that select are the busiest in an output stage.
INLINE uint choose(int x, uint a, uint b) {
    __asm__("mad.lo.s32 %0, %1, %2, %0;" : "+r"(b) : "r"(x >> 31), "r"(b - a));
    return b;
}

// The fixed-point rules in a third of the instructions: "All at once" in fixed_point.h.
#define scale_single(x, multiplier, shift) scale_at_once(x, multiplier, shift, false, false)
#define scale_double_up(x, multiplier, right) scale_at_once(x, multiplier, right, true, false)
#define scale_double(x, multiplier, right) scale_at_once(x, multiplier, right, true, true)

INLINE int scale_one(int x, int multiplier, int shift, bool twice, bool away) {
    // With no shift there is no second rounding.
    const ulong nudge = (1L << (30 + shift)) + (twice && shift ? HIGH_MUL_HALF : 0);
    const ulong for_negatives = nudge - (shift ? HIGH_MUL_ONE : 0);
    uint low = away ? choose(x, for_negatives, nudge) : nudge;
    uint high = away ? choose(x, for_negatives >> 32, nudge >> 32) : nudge >> 32;
    __asm__("mad.lo.cc.s32 %0, %2, %3, %0; madc.hi.s32 %1, %2, %3, %1;"
            : "+r"(low), "+r"(high) : "r"(x), "r"(multiplier));
    return as_int((uint)(as_long((uint2)(low, high)) >> (31 + shift)));
}

INLINE VEC(int) scale_at_once(VEC(int) x, VEC(int) multiplier, VEC(int) shift, bool twice,
                              bool away) {
    int xs[VECTOR_SIZE], multipliers[VECTOR_SIZE], shifts[VECTOR_SIZE];
    VSTORE(x, xs);
    VSTORE(multiplier, multipliers);
    VSTORE(shift, shifts);
    UNROLL for (int i = 0; i < VECTOR_SIZE; i++) {
        xs[i] = scale_one(xs[i], multipliers[i], shifts[i], twice, away);
    }
    return VLOAD(xs);
}
