// x86's forms of the shared primitives, under PoCL. vectors.h says how they replace those.

// PoCL 5 aborts on assembly in a group of several work-items.
#if defined(DOT_VNNI) && LOCAL_SIZE == 1
#undef dot16
#define dot16 dot16_vnni
INLINE uint4 dot16_vnni(uint4 sums, uint4 a, uint4 b, bool a_signed, bool b_signed) {
    if (a_signed == b_signed) return dot16_by_pairs(sums, a, b, a_signed, b_signed);
    // vpdpbusd takes one unsigned and one signed operand, in that order.
    __asm__("vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a_signed ? b : a), "x"(a_signed ? a : b));
    return sums;
}
#endif
