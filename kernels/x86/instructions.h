// x86's part of cpu/tile.h: the instructions that multiply and add.
//
// vpmaddubsw would take bytes on AVX2, but it saturates on full-range data. vpmaddwd on widened
// operands is exact. The instructions are assembly, because PoCL's compiler may assume an older
// processor than the one that it runs on.

#if !defined(__AVX2__) || (VECTOR_SIZE == 16 && !defined(__AVX512BW__))
#error "this OpenCL compiler does not know the processor's vector registers; use a newer PoCL"
#endif

#define PREFETCH_L1 "prefetcht0 %0"
#define PREFETCH_L2 "prefetcht1 %0"
#define DEFINE_INSTRUCTION(name)                                 \
    INLINE Register name(Register a, Register b) {               \
        __asm__(#name " %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); \
        return a;                                                \
    }
DEFINE_INSTRUCTION(vpshufb)

// Adds to each lane of `sum` the products of that lane's terms. For VNNI, one operand is signed and
// the other is not. Volatile keeps the written order, in which a tile just fits the registers.
INLINE Register multiply_add(Register sum, Register a, Register b, bool b_signed) {
    if (WIDENS) {
        Register pairs;
        __asm__ volatile("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0"
                         : "+v"(sum), "=&v"(pairs)
                         : "v"(a), "v"(b));
    } else {
        const Register unsigned_terms = b_signed ? a : b;
        const Register signed_terms = b_signed ? b : a;
        __asm__ volatile("vpdpbusd %2, %1, %0"
                         : "+v"(sum)
                         : "v"(unsigned_terms), "v"(signed_terms));
    }
    return sum;
}

// tile[rows][registers] += the terms at a + starts[row], times a row of B. In a matrix product,
// one lane of terms serves all columns. With `own_terms`, each column has its own.
INLINE void multiply_step(Register *tile, const int rows, const int registers, const uchar *a,
                          const long *starts, const bool own_terms, const Register *b,
                          const bool b_signed) {
    FULL_UNROLL for (int r = 0; r < rows; r++) {
        const Register shared = *(const Lane *)(a + starts[r]);
        FULL_UNROLL for (int j = 0; j < registers; j++) {
            const Register terms = own_terms ? ((const Register *)(a + starts[r]))[j] : shared;
            tile[r * registers + j] = multiply_add(tile[r * registers + j], terms, b[j], b_signed);
        }
    }
}
