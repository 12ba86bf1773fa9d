// Dot products of four bytes packed in a word, modulo 2^32.
//
//   A_TYPE, B_TYPE  uchar or char
//   DOT_DP4A, DOT_KHR, DOT_ARM or DOT_VNNI  defined if the device has such an instruction
#include "vectors.h"

#if !defined(A_TYPE) || !defined(B_TYPE)
#error "build with -DA_TYPE and -DB_TYPE=<uchar or char>"
#endif

#define SIGNED_uchar 0
#define SIGNED_char 1
#define A_SIGNED JOIN(SIGNED_, A_TYPE)
#define B_SIGNED JOIN(SIGNED_, B_TYPE)

// The letter that PTX and x86 put in an instruction's name for each type.
#define LETTER_uchar "u"
#define LETTER_char "s"
#define LETTER(type) JOIN(LETTER_, type)

#ifdef DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

#ifndef dot4
INLINE int byte_of(uint word, int i, bool is_signed) {
    const uchar bits = word >> (8 * i);
    return is_signed ? as_char(bits) : bits;
}

// The signs are constants, so only one way through this is compiled.
INLINE uint dot4(uint sum, uint a, uint b, bool a_signed, bool b_signed) {
#if defined(DOT_KHR) && defined(__opencl_c_integer_dot_product_input_4x8bit)
    if (a_signed && b_signed) return sum + dot(as_char4(a), as_char4(b));
    if (a_signed) return sum + dot(as_char4(a), as_uchar4(b));
    if (b_signed) return sum + dot(as_uchar4(a), as_char4(b));
    return sum + dot(as_uchar4(a), as_uchar4(b));
#elif defined(DOT_ARM)
    // Mali takes two operands of one sign. So the signed one is raised by flipping its sign bits.
    if (a_signed && b_signed) return sum + arm_dot(as_char4(a), as_char4(b));
    if (!a_signed && !b_signed) return sum + arm_dot(as_uchar4(a), as_uchar4(b));
    const uchar4 plain = as_uchar4(a_signed ? b : a);
    const uchar4 raised = as_uchar4((a_signed ? a : b) ^ 0x80808080u);
    return sum + arm_dot(plain, raised) - arm_dot(plain, (uchar4)(SIGN_BIT));
#else
    return sum + (byte_of(a, 0, a_signed) * byte_of(b, 0, b_signed) +
                  byte_of(a, 1, a_signed) * byte_of(b, 1, b_signed) +
                  byte_of(a, 2, a_signed) * byte_of(b, 2, b_signed) +
                  byte_of(a, 3, a_signed) * byte_of(b, 3, b_signed));
#endif
}
#endif

// Adds 16 products to four sums. Only the total of those is the same on all devices.
#ifndef dot16
INLINE uint4 dot16(uint4 sums, uint4 a, uint4 b, bool a_signed, bool b_signed) {
    return (uint4)(dot4(sums.x, a.x, b.x, a_signed, b_signed),
                   dot4(sums.y, a.y, b.y, a_signed, b_signed),
                   dot4(sums.z, a.z, b.z, a_signed, b_signed),
                   dot4(sums.w, a.w, b.w, a_signed, b_signed));
}
#endif

// Ones are the same in both types, so they take the one that suits the instruction.
INLINE uint4 sum16(uint4 sums, uint4 a, bool is_signed) {
#ifdef DOT_ARM
    return dot16(sums, a, (uint4)(0x01010101u), is_signed, is_signed);
#else
    return dot16(sums, a, (uint4)(0x01010101u), is_signed, !is_signed);
#endif
}

INLINE uint add_dot4(uint sum, uint a, uint b) { return dot4(sum, a, b, A_SIGNED, B_SIGNED); }
INLINE uint total4(uint4 x) { return x.x + x.y + x.z + x.w; }
