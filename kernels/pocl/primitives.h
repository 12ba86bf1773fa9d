// PoCL's forms of the shared primitives. vectors.h says how they replace those.

// Its own vloadn and vstoren move narrow types piece by piece, which can take longer than all of a
// kernel's arithmetic. The comma drops the address space and const from the element's type.
#define VECTOR_AT(p, n) __typeof__((0, *(p))) __attribute__((ext_vector_type(n)))
#define READ_VECTOR(n, i, p)                                     \
    ({                                                           \
        typedef VECTOR_AT(p, n) Loaded;                          \
        Loaded loaded;                                           \
        __builtin_memcpy(&loaded, (p) + (i) * n, sizeof loaded); \
        loaded;                                                  \
    })
#define WRITE_VECTOR(n, value, i, p)                             \
    ({                                                           \
        typedef VECTOR_AT(p, n) Stored;                          \
        const Stored stored = value;                             \
        __builtin_memcpy((p) + (i) * n, &stored, sizeof stored); \
    })

#undef vload4
#undef vload8
#undef vload16
#undef vstore4
#undef vstore8
#undef vstore16
#define vload4(i, p) READ_VECTOR(4, i, p)
#define vload8(i, p) READ_VECTOR(8, i, p)
#define vload16(i, p) READ_VECTOR(16, i, p)
#define vstore4(value, i, p) WRITE_VECTOR(4, value, i, p)
#define vstore8(value, i, p) WRITE_VECTOR(8, value, i, p)
#define vstore16(value, i, p) WRITE_VECTOR(16, value, i, p)

#if VECTOR_SIZE > 1
#undef CONVERT
#define CONVERT(type, x) __builtin_convertvector(x, VEC(type))
#endif

INLINE int16 widen_bytes(uint4 words, bool is_signed) {
    return is_signed ? __builtin_convertvector(as_char16(words), int16)
                     : __builtin_convertvector(as_uchar16(words), int16);
}

// In this form the compiler finds the instructions that multiply and add pairs.
#define dot16 dot16_by_pairs
INLINE uint4 dot16_by_pairs(uint4 sums, uint4 a, uint4 b, bool a_signed, bool b_signed) {
    const int16 products = widen_bytes(a, a_signed) * widen_bytes(b, b_signed);
    const uint8 pairs = as_uint8(products.even + products.odd);
    return sums + pairs.lo + pairs.hi;
}
