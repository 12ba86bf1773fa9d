// The inner loop of every tuned CPU kernel: a tile of sums in registers takes one step along K.
//
//   set     instruction  terms a lane  a term is
//   AVX2    vpmaddwd     2             int16; in x86/instructions.h
//   AVX512  vpmaddwd     2             int16
//   VNNI    vpdpbusd     4             a byte
//   AMX     tdpb??d      4             a byte; it has tiles of its own, in x86/amx.h
//   DOTPROD sdot, udot   4             a byte; in arm/dotprod.h
//
//   ISA          AVX2, AVX512, VNNI, AMX or DOTPROD
//   VECTOR_SIZE  the lanes of a register: 8 for AVX2 and DOTPROD, and otherwise 16
#include "leftovers.h"

#define AVX2 1
#define AVX512 2
#define VNNI 3
#define AMX 4
#define DOTPROD 5
#if !(ISA >= AVX2 && ISA <= DOTPROD)
#error "build with -DISA=<AVX2, AVX512, VNNI, AMX or DOTPROD>"
#endif
#if VECTOR_SIZE != (ISA == AVX2 || ISA == DOTPROD ? 8 : 16)
#error "build with -DVECTOR_SIZE=<8 for AVX2 and DOTPROD, or else 16>"
#endif

// A plain "unroll" would act before inlining has made the count a constant.
#define FULL_UNROLL _Pragma("clang loop unroll(full)")
#define NO_UNROLL _Pragma("nounroll")
// PoCL compiles three copies of whatever is inlined into a kernel.
#define OUT_OF_LINE static __attribute__((noinline))

#define CACHE_LINE 64
#define LANES VECTOR_SIZE
#define LANE_BYTES 4
#define WIDENS (ISA <= AVX512)
#if WIDENS
typedef short Term;
#else
typedef uchar Term;
#endif
#define TERM_BITS (8 * (int)sizeof(Term))
#define TERMS_A_LANE (LANE_BYTES / (int)sizeof(Term))
typedef uint Register __attribute__((ext_vector_type(LANES), may_alias));
typedef uint Lane __attribute__((may_alias, aligned(1)));
#define LANE_NUMBERS VLOAD(((uint[16]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}))

#if ISA == DOTPROD
#include "arm/dotprod.h"
#else
#include "x86/instructions.h"
#endif

// The first `count` of a register's worth of bytes. AVX-512's masks keep off the others.
INLINE VEC(uchar) load_bytes(__global const uchar *p, int count) {
#if LANES == 16
    if (count < LANES) {
        const ushort mask = (1 << count) - 1;
        return as_uchar16(__builtin_ia32_loaddquqi128_mask((void *)(size_t)p, (char16)0, mask));
    }
#endif
    return LOAD(uchar, p, count);
}

INLINE void store_bytes(VEC(uchar) bytes, __global uchar *p, int count) {
#if LANES == 16
    if (count < LANES) {
        const ushort mask = (1 << count) - 1;
        __builtin_ia32_storedquqi128_mask((void *)(size_t)p, as_char16(bytes), mask);
        return;
    }
#endif
    STORE(uchar, bytes, p, count);
}

#define PIECE (LANES * TERMS_A_LANE)  // terms in a register
typedef uchar UnsignedPiece __attribute__((ext_vector_type(PIECE), aligned(1), may_alias));
typedef char SignedPiece __attribute__((ext_vector_type(PIECE)));
typedef Term Terms __attribute__((ext_vector_type(PIECE), aligned(1), may_alias));
typedef Term FewTerms __attribute__((ext_vector_type(LANES), aligned(1), may_alias));

// Bytes to terms, with the bits `flip` inverted. It may write up to LANES - 1 terms too many.
INLINE void copy_terms(Term *to, __global const uchar *from, int count, uchar flip,
                       const bool is_signed) {
    long i = 0;
    NO_UNROLL for (; i + PIECE <= count; i += PIECE) {
        const UnsignedPiece bytes = *(__global const UnsignedPiece *)(from + i) ^ flip;
        const SignedPiece signed_bytes = __builtin_astype(bytes, SignedPiece);
        *(Terms *)(to + i) = is_signed ? __builtin_convertvector(signed_bytes, Terms)
                                       : __builtin_convertvector(bytes, Terms);
    }
    NO_UNROLL for (; i < count; i += LANES) {
        const VEC(uchar) bytes = load_bytes(from + i, count - i) ^ flip;
        *(FewTerms *)(to + i) = is_signed ? __builtin_convertvector(AS(char, bytes), FewTerms)
                                          : __builtin_convertvector(bytes, FewTerms);
    }
}
