// Quicker forms of built-in functions, with the same meaning. PoCL's own vloadn and vstoren move
// narrow types piece by piece, which can take longer than all of a kernel's arithmetic.

// The comma drops the address space and const from the element's type.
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
