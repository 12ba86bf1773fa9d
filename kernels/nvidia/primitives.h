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

// Aligned bytes as ints, in one instruction each.
INLINE VEC(int) read_bytes_as_int(__global const void *p, bool is_signed) {
    uint words[4];
    int lanes[VECTOR_SIZE];
    read_words(words, p, VECTOR_SIZE / 4);
    UNROLL for (int i = 0; i < VECTOR_SIZE; i++)
        lanes[i] = pick_bytes(words[i / 4], 0, is_signed ? 0x8880 + 0x1111 * (i % 4) : 0x4440 + i % 4);
    return VLOAD(lanes);
}
#define LOAD_WHOLE_AS_INT(type, p) \
    (sizeof(type) == 1 && VECTOR_SIZE >= 4 ? read_bytes_as_int(p, (type)-1 < 0) : CONVERT(int, LOAD(type, p, WHOLE)))

#define WORDS(vector) union { vector whole; uint words[(sizeof(vector) + 3) / 4]; }
#define ALIGNMENT(vector) (sizeof(vector) < 16 ? sizeof(vector) : 16)
#define READ_ALIGNED(vector, p) ({ WORDS(vector) moved; read_words(moved.words, p, sizeof(vector) / 4); moved.whole; })
#define WRITE_ALIGNED(vector, value, p) ({ WORDS(vector) moved = {value}; write_words(moved.words, p, sizeof(vector) / 4); })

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

// The fixed-point rules in a third of the instructions. Two roundings each add something and shift
// right, so their additions can be made at once, in 64 bits: the first half is 2^30, and the second
// is times 2^31. A negative x adds 2^31 less, if the second tie goes `away` from zero.
#define scale_single(x, multiplier, shift) scale_at_once(x, multiplier, shift, false, false)
#define scale_double_up(x, multiplier, right) scale_at_once(x, multiplier, right, true, false)
#define scale_double(x, multiplier, right) scale_at_once(x, multiplier, right, true, true)
INLINE VEC(int) scale_at_once(VEC(int) x, VEC(int) multiplier, VEC(int) shift, bool twice, bool away) {
    int xs[VECTOR_SIZE], multipliers[VECTOR_SIZE], shifts[VECTOR_SIZE];
    VSTORE(x, xs);
    VSTORE(multiplier, multipliers);
    VSTORE(shift, shifts);
    UNROLL for (int i = 0; i < VECTOR_SIZE; i++) {
        const ulong nudge = (1L << (30 + shifts[i])) + (twice && shifts[i] ? 1L << 30 : 0);
        const ulong less = nudge - (shifts[i] ? 1L << 31 : 0);
        uint low = away ? choose(xs[i], less, nudge) : nudge;
        uint high = away ? choose(xs[i], less >> 32, nudge >> 32) : nudge >> 32;
        __asm__("mad.lo.cc.s32 %0, %2, %3, %0; madc.hi.s32 %1, %2, %3, %1;"
                : "+r"(low), "+r"(high) : "r"(xs[i]), "r"(multipliers[i]));
        xs[i] = as_int((uint)(as_long((uint2)(low, high)) >> (31 + shifts[i])));
    }
    return VLOAD(xs);
}
