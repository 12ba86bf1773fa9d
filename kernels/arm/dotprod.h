// Arm's part of cpu/tile.h: sdot and udot, for AArch64 processors that have them.
//
// A Register of 8 lanes is two of Arm's 32. So a tile of 6 x 16 sums takes 24 of them, a row of B
// takes 4, and the rest hold terms of A. Both operands of an instruction have the same sign.

#ifndef __aarch64__
#error "this OpenCL compiler does not make code for AArch64"
#endif

// PoCL's compiler may assume an older processor. It then drops these instructions without a word,
// except in a function that names the extension. A kernel cannot be that function, since PoCL
// inlines it into a launcher of its own.
#undef OUT_OF_LINE
#define OUT_OF_LINE static __attribute__((noinline, target("dotprod")))

#define PREFETCH_L1 "prfm pldl1keep, %0"
#define PREFETCH_L2 "prfm pldl2keep, %0"

// Volatile keeps the written order, in which a tile just fits the registers.
#define DOT(operands, a)                                                               \
    if (is_signed) __asm__ volatile("sdot " operands : "+w"(sum) : "w"(b), "w"(a));    \
    else __asm__ volatile("udot " operands : "+w"(sum) : "w"(b), "w"(a))

INLINE uint4 add_own_terms(uint4 sum, uint4 a, uint4 b, bool is_signed) {
    DOT("%0.4s, %1.16b, %2.16b", a);
    return sum;
}

// This form takes one lane for all columns, which saves copying it to the others.
INLINE uint4 add_shared_terms(uint4 sum, uint a, uint4 b, bool is_signed) {
    DOT("%0.4s, %1.16b, %2.4b[0]", as_float(a));
    return sum;
}

// As in x86/instructions.h.
INLINE void multiply_step(Register *tile, const int rows, const int registers, const uchar *a,
                          const long *starts, const bool own_terms, const Register *b,
                          const bool b_signed) {
    FULL_UNROLL for (int r = 0; r < rows; r++) {
        const uint shared = *(const Lane *)(a + starts[r]);
        FULL_UNROLL for (int j = 0; j < registers; j++) {
            const Register sum = tile[r * registers + j];
            uint4 low, high;
            if (own_terms) {
                const Register own = ((const Register *)(a + starts[r]))[j];
                low = add_own_terms(sum.lo, own.lo, b[j].lo, b_signed);
                high = add_own_terms(sum.hi, own.hi, b[j].hi, b_signed);
            } else {
                low = add_shared_terms(sum.lo, shared, b[j].lo, b_signed);
                high = add_shared_terms(sum.hi, shared, b[j].hi, b_signed);
            }
            tile[r * registers + j] = (Register)(low, high);
        }
    }
}

INLINE uint4 pick_bytes(uint4 bytes, uint4 picks) {
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(bytes) : "w"(bytes), "w"(picks));
    return bytes;
}

// x86's instruction of this name: each half picks from its own 16 bytes, and 128 picks a 0.
INLINE Register vpshufb(Register bytes, Register picks) {
    return (Register)(pick_bytes(bytes.lo, picks.lo), pick_bytes(bytes.hi, picks.hi));
}
