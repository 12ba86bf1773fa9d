// Rows whose width is no multiple of the vector size, without a byte of padding.
// lowpcl.leftover_accesses gives the same answer on the host.
#include "vectors.h"

// The shifted first block. For width 10 and size 4:
//
//   element   0 1 2 3 4 5 6 7 8 9
//   block 0   S S l l                 S: loaded and stored
//   block 1       S S S S             l: only loaded
//   block 2               S S S S
//
// The last block ends with the row, so every load is whole unless the row is narrower than one
// block, and no element is stored twice.
typedef struct {
    long start;
    int loads, stores;
} Span;

INLINE Span shifted_block(long block, int size, long width) {
    const int first = (int)((width - 1) % size) + 1;
    Span span;
    span.start = block ? first + (block - 1) * size : 0;
    span.loads = width < size ? (int)width : size;
    span.stores = block ? size : first;
    return span;
}

// Packed layouts fix where blocks start, so there the last block is the partial one: this is how
// many of its elements are real, which may be none.
INLINE int real_elements(long start, int size, long width) {
    const long left = width - start;
    if (left >= size) return size;
    return left > 0 ? (int)left : 0;
}

// vloadn may assume no alignment, so a GPU compiles it to n loads. Where the address allows, a
// vector moves whole instead.
//
// A GPU also waits for each load that is behind a branch before it starts the next. So kernels
// that only stream ask once if p + i * step is ALL_ALIGNED for every i, and then pass the count
// WHOLE, which leaves no branch.
#define WHOLE 64
#define ALL_ALIGNED(vector, p, step) \
    (ON_GPU && ((size_t)(p) | ((step) * sizeof(*(p)))) % ALIGNMENT(vector) == 0)
#define MOVES_WHOLE(vector, size, p, count) /* a vector of 3 takes the room of 4 */ \
    (ON_GPU && size != 1 && size != 3 && sizeof(vector) >= 4 &&             \
     (count == WHOLE || ALL_ALIGNED(vector, p, 0)))
#ifndef ALIGNMENT
#define ALIGNMENT(vector) sizeof(vector)
#define READ_ALIGNED(vector, p) (*(__global const vector *)(p))
#define WRITE_ALIGNED(vector, value, p) (*(__global vector *)(p) = (value))
#endif

// Partial loads and stores of `count` elements, `step` apart. Lanes past `count` load as 0.
#define DEFINE_ACCESS(name, type, vector, size)                                         \
    INLINE vector load_##name(__global const type *p, long step, int count) {           \
        if (step == 1 && count >= size) {                                               \
            if (MOVES_WHOLE(vector, size, p, count)) return READ_ALIGNED(vector, p);    \
            return JOIN(vload, size)(0, p);                                             \
        }                                                                               \
        type lanes[size];                                                               \
        UNROLL for (int i = 0; i < size; i++) lanes[i] = i < count ? p[i * step] : 0;   \
        return JOIN(vload, size)(0, lanes);                                             \
    }                                                                                   \
    INLINE void store_##name(vector value, __global type *p, long step, int count) {    \
        if (step == 1 && count >= size) {                                               \
            if (MOVES_WHOLE(vector, size, p, count)) WRITE_ALIGNED(vector, value, p);   \
            else JOIN(vstore, size)(value, 0, p);                                       \
            return;                                                                     \
        }                                                                               \
        type lanes[size];                                                               \
        JOIN(vstore, size)(value, 0, lanes);                                            \
        UNROLL for (int i = 0; i < size; i++) if (i < count) p[i * step] = lanes[i];    \
    }

DEFINE_ACCESS(uchar, uchar, VEC(uchar), VECTOR_SIZE)
DEFINE_ACCESS(char, char, VEC(char), VECTOR_SIZE)
DEFINE_ACCESS(short, short, VEC(short), VECTOR_SIZE)
DEFINE_ACCESS(int, int, VEC(int), VECTOR_SIZE)
DEFINE_ACCESS(uint, uint, VEC(uint), VECTOR_SIZE)
DEFINE_ACCESS(float, float, VEC(float), VECTOR_SIZE)

#define LOAD(type, p, count) JOIN(load_, type)(p, 1, count)
#define STORE(type, value, p, count) JOIN(store_, type)(value, p, 1, count)
#ifndef LOAD_WHOLE_AS_INT
#define LOAD_WHOLE_AS_INT(type, p) CONVERT(int, LOAD(type, p, WHOLE))
#endif
