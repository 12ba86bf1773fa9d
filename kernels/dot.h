// Dot products of four bytes packed in a word, modulo 2^32.
//
//   A_TYPE, B_TYPE  uchar or char
//   DOT_DP4A, DOT_KHR or DOT_VNNI  defined if the device has such an instruction
#include "vectors.h"

#if !defined(A_TYPE) || !defined(B_TYPE)
#error "build with -DA_TYPE and -DB_TYPE=<uchar or char>"
#endif

#define SIGNED_uchar 0
#define SIGNED_char 1
#define A_SIGNED JOIN(SIGNED_, A_TYPE)
#define B_SIGNED JOIN(SIGNED_, B_TYPE)
#define ONES 0x01010101u

// The letter that PTX and x86 put in an instruction's name for each type.
#define LETTER_uchar "u"
#define LETTER_char "s"
#define LETTER(type) JOIN(LETTER_, type)

#if defined(DOT_DP4A)
#define ADD_DOT4(a_type, b_type, sum, a, b) \
    __asm__("dp4a." LETTER(a_type) "32." LETTER(b_type) "32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
#elif defined(DOT_KHR) && defined(__opencl_c_integer_dot_product_input_4x8bit)
// The extension mixes types in both orders for vectors.
#define ADD_DOT4(a_type, b_type, sum, a, b) \
    sum += (uint)dot(JOIN(JOIN(as_, a_type), 4)(a), JOIN(JOIN(as_, b_type), 4)(b))
#else
#define BYTE(type, word, i) ((int)JOIN(as_, type)((uchar)((word) >> 8 * i)))
#define ADD_DOT4(a_type, b_type, sum, a, b)                                                      \
    sum += (uint)(BYTE(a_type, a, 0) * BYTE(b_type, b, 0) + BYTE(a_type, a, 1) * BYTE(b_type, b, 1) + \
                  BYTE(a_type, a, 2) * BYTE(b_type, b, 2) + BYTE(a_type, a, 3) * BYTE(b_type, b, 3))
#endif

// Adds 16 products to four sums. Only the total of those is the same on all devices.
#ifdef POCL
// In this form the compiler finds the instructions that multiply and add pairs.
#define WIDEN(type, words) __builtin_convertvector(JOIN(JOIN(as_, type), 16)(words), int16)
#define ADD_DOT16(a_type, b_type, sums, a, b)                   \
    const int16 products = WIDEN(a_type, a) * WIDEN(b_type, b); \
    const uint8 pairs = as_uint8(products.even + products.odd); \
    return sums + pairs.lo + pairs.hi
#else
#define ADD_DOT16(a_type, b_type, sums, a, b)            \
    uint x = sums.x, y = sums.y, z = sums.z, w = sums.w; \
    ADD_DOT4(a_type, b_type, x, a.x, b.x);               \
    ADD_DOT4(a_type, b_type, y, a.y, b.y);               \
    ADD_DOT4(a_type, b_type, z, a.z, b.z);               \
    ADD_DOT4(a_type, b_type, w, a.w, b.w);               \
    return (uint4)(x, y, z, w)
#endif
#define DEFINE_DOT16(name, a_type, b_type)            \
    INLINE uint4 name(uint4 sums, uint4 a, uint4 b) { \
        VNNI_IF_MIXED(a_type, b_type, sums, a, b)     \
        ADD_DOT16(a_type, b_type, sums, a, b);        \
    }

// PoCL 5 aborts on assembly in a group of several work-items.
#if defined(DOT_VNNI) && LOCAL_SIZE == 1
// vpdpbusd takes one unsigned and one signed operand, in that order.
#define VNNI_IF_MIXED(a_type, b_type, sums, a, b)                                          \
    if (JOIN(SIGNED_, a_type) != JOIN(SIGNED_, b_type)) {                                  \
        const bool swap = JOIN(SIGNED_, a_type);                                           \
        __asm__("vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(swap ? b : a), "x"(swap ? a : b)); \
        return sums;                                                                       \
    }
#else
#define VNNI_IF_MIXED(a_type, b_type, sums, a, b)
#endif

// A vector of ones is the same in both types, so sums take the one that every instruction accepts.
#define OTHER_uchar char
#define OTHER_char uchar
DEFINE_DOT16(dot16, A_TYPE, B_TYPE)
DEFINE_DOT16(dot16_a, A_TYPE, JOIN(OTHER_, A_TYPE))
DEFINE_DOT16(dot16_b, B_TYPE, JOIN(OTHER_, B_TYPE))
INLINE uint4 sum16_a(uint4 sums, uint4 a) { return dot16_a(sums, a, (uint4)(ONES)); }
INLINE uint4 sum16_b(uint4 sums, uint4 b) { return dot16_b(sums, b, (uint4)(ONES)); }

INLINE uint total4(uint4 x) { return x.x + x.y + x.z + x.w; }
