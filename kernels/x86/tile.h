// The inner loop of every x86 kernel: a tile of sums in registers takes one step along K.
//
//   set     instruction  terms a lane  a term is
//   AVX2    vpmaddwd     2             int16
//   AVX512  vpmaddwd     2             int16
//   VNNI    vpdpbusd     4             a byte
//   AMX     tdpb??d      4             a byte; it has tiles of its own, in amx.h
//   DOTPROD sdot, udot   4             a byte; Arm's, in arm/dotprod.h
//
// vpmaddubsw would take bytes on AVX2, but it saturates on full-range data. vpmaddwd on widened
// operands is exact. The instructions are assembly, because PoCL's compiler may assume an older
// processor than the one that it runs on.
//
//   ISA          AVX2, AVX512, VNNI, AMX or DOTPROD
//   VECTOR_SIZE  the lanes of a register: 8 for AVX2 and DOTPROD, and otherwise 16
#include "leftovers.h"

#define AVX2 1
#define AVX512 2
#define VNNI 3
#define AMX 4
#define DOTPROD 5
#if !(ISA >= AVX2 && ISA <= DOTPROD) || VECTOR_SIZE != (ISA == AVX2 || ISA == DOTPROD ? 8 : 16)
#error "build with -DISA=<AVX2, AVX512, VNNI, AMX or DOTPROD> and -DVECTOR_SIZE=<8 for AVX2 and DOTPROD, or else 16>"
#endif
#if ISA != DOTPROD && !defined(__AVX2__) || VECTOR_SIZE == 16 && !defined(__AVX512BW__)
#error "this OpenCL compiler does not know the processor's vector registers; use a newer PoCL"
#endif

// A plain "unroll" would act before inlining has made the count a constant.
#define FULL_UNROLL _Pragma("clang loop unroll(full)")
#define NO_UNROLL _Pragma("nounroll")
// PoCL compiles three copies of whatever is inlined into a kernel.
#define OUT_OF_LINE static __attribute__((noinline))
#define LANES VECTOR_SIZE
#define WIDENS (ISA <= AVX512)
#if WIDENS
typedef short Term;
#else
typedef uchar Term;
#endif
#define TERMS_A_LANE (4 / (int)sizeof(Term))
typedef uint Register __attribute__((ext_vector_type(LANES), may_alias));
#define LANE_NUMBERS VLOAD(((uint[16]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}))
typedef uint Lane __attribute__((may_alias, aligned(1)));

#if ISA == DOTPROD
#include "arm/dotprod.h"
#else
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
    Register pairs;
    if (WIDENS) __asm__ volatile("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b));
    else __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(b_signed ? a : b), "v"(b_signed ? b : a));
    return sum;
}

// tile[rows][registers] += the terms at a + starts[row], times a row of B. In a matrix product,
// one lane of terms serves all columns. With `own_terms`, each column has its own.
INLINE void multiply_step(Register *tile, const int rows, const int registers, const uchar *a,
                          const long *starts, const bool own_terms, const Register *b, const bool b_signed) {
    FULL_UNROLL for (int r = 0; r < rows; r++) {
        const Register shared = *(const Lane *)(a + starts[r]);
        FULL_UNROLL for (int j = 0; j < registers; j++) {
            const Register terms = own_terms ? ((const Register *)(a + starts[r]))[j] : shared;
            tile[r * registers + j] = multiply_add(tile[r * registers + j], terms, b[j], b_signed);
        }
    }
}
#endif

// The first `count` of a register's worth of bytes. AVX-512's masks keep off the others.
INLINE VEC(uchar) load_bytes(__global const uchar *p, int count) {
#if LANES == 16
    if (count < LANES) return as_uchar16(__builtin_ia32_loaddquqi128_mask((void *)(size_t)p, (char16)0, (1 << count) - 1));
#endif
    return LOAD(uchar, p, count);
}

INLINE void store_bytes(VEC(uchar) bytes, __global uchar *p, int count) {
#if LANES == 16
    if (count < LANES) return __builtin_ia32_storedquqi128_mask((void *)(size_t)p, as_char16(bytes), (1 << count) - 1);
#endif
    STORE(uchar, bytes, p, count);
}

#define PIECE (LANES * TERMS_A_LANE)  // terms in a register
typedef uchar UnsignedPiece __attribute__((ext_vector_type(PIECE), aligned(1), may_alias));
typedef char SignedPiece __attribute__((ext_vector_type(PIECE)));
typedef Term Terms __attribute__((ext_vector_type(PIECE), aligned(1), may_alias));

// Bytes to terms, with the bits `flip` inverted. It may write up to LANES - 1 terms too many.
INLINE void copy_terms(Term *to, __global const uchar *from, int count, uchar flip, const bool is_signed) {
    long i = 0;
    NO_UNROLL for (; i + PIECE <= count; i += PIECE) {
        const UnsignedPiece bytes = *(__global const UnsignedPiece *)(from + i) ^ flip;
        *(Terms *)(to + i) = is_signed ? __builtin_convertvector(__builtin_astype(bytes, SignedPiece), Terms)
                                       : __builtin_convertvector(bytes, Terms);
    }
    NO_UNROLL for (; i < count; i += LANES) {
        const VEC(uchar) bytes = load_bytes(from + i, count - i) ^ flip;
        VSTORE(is_signed ? __builtin_convertvector(AS(char, bytes), VECTOR_AT(to, LANES))
                         : __builtin_convertvector(bytes, VECTOR_AT(to, LANES)), to + i);
    }
}
