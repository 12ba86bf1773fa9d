// Moving a vector between registers and a GPU's global memory in as few accesses as its address
// allows.

// NVIDIA's compiler splits a vector of bytes into narrow accesses even when it is aligned, and
// sees through casts. Inline PTX keeps the width.
#ifdef NVIDIA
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
#define MOVES_WHOLE(vector, size) (size != 3 && size > 1 && sizeof(vector) >= 4)
#define RETURN_ALIGNED(vector, p)                         \
    do {                                                  \
        WORDS(vector) moved;                              \
        read_words(moved.words, p, sizeof(vector) / 4);   \
        return moved.whole;                               \
    } while (0)
#define STORE_ALIGNED(vector, value, p)                   \
    do {                                                  \
        WORDS(vector) moved;                              \
        moved.whole = value;                              \
        write_words(moved.words, p, sizeof(vector) / 4);  \
    } while (0)

#else
#define ALIGNMENT(vector) sizeof(vector)
#define MOVES_WHOLE(vector, size) (size != 3)  // a vector of 3 takes the room of 4
#define RETURN_ALIGNED(vector, p) return *(__global const vector *)(p)
#define STORE_ALIGNED(vector, value, p) (*(__global vector *)(p) = (value))
#endif

#define ALL_ALIGNED(vector, p, step) (((size_t)(p) | (step) * sizeof(*(p))) % ALIGNMENT(vector) == 0)
#define CAN_MOVE(vector, size, p, count) \
    (MOVES_WHOLE(vector, size) && (count == WHOLE || ALL_ALIGNED(vector, p, 0)))
#define LOAD_IF_ALIGNED(vector, size, p, count) \
    if (CAN_MOVE(vector, size, p, count)) RETURN_ALIGNED(vector, p);
#define STORE_IF_ALIGNED(vector, size, value, p, count) \
    if (CAN_MOVE(vector, size, p, count)) {             \
        STORE_ALIGNED(vector, value, p);                \
        return;                                         \
    }
