// Vector types of a width that the build chooses, so that one text serves all widths.
//
// Options that every build has:
//   LOCAL_SIZE         work-items in a group
//   GPU, NVIDIA, POCL  defined on such devices; they change speed, never results
// and here:
//   VECTOR_SIZE        1, 2, 3, 4, 8 or 16
//
// A true comparison is 1 for scalars and -1 for vectors, so use comparisons only through ?:.

#ifndef LOCAL_SIZE
#error "build with -DLOCAL_SIZE=<work-items in a group>"
#endif
#if !(VECTOR_SIZE >= 1 && VECTOR_SIZE <= 4 || VECTOR_SIZE == 8 || VECTOR_SIZE == 16)
#error "build with -DVECTOR_SIZE=<1, 2, 3, 4, 8 or 16>"
#endif

// A fused multiply-add rounds once where the reference rounds twice.
#pragma OPENCL FP_CONTRACT OFF

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

#if VECTOR_SIZE == 1
#define VEC(type) type
#else
#define VEC(type) JOIN(type, VECTOR_SIZE)
#endif
#define CONVERT(type, x) JOIN(convert_, VEC(type))(x)
#define AS(type, x) JOIN(as_, VEC(type))(x)
#define SPLAT(type, x) ((VEC(type))((type)(x)))
#define IS_SIGNED(type) ((type)-1 < 0)
#define SIGN_BIT 128  // of a byte. Flipping it turns int8 into uint8, and adds this much.

// vloadn and vstoren, with n = 1 allowed.
#undef vload  // PoCL defines these two names, which would spoil JOIN(vload, n)
#undef vstore
#define vload1(offset, p) ((p)[offset])
#define vstore1(value, offset, p) ((p)[offset] = (value))
#define VLOAD(p) JOIN(vload, VECTOR_SIZE)(0, p)
#define VSTORE(value, p) JOIN(vstore, VECTOR_SIZE)(value, 0, p)

#define KERNEL __kernel __attribute__((reqd_work_group_size(LOCAL_SIZE, 1, 1))) void
#if defined(__SPIR__) && !defined(__OPTIMIZE__)
#define INLINE static  // inlining leaves hints on aliasing in the code, which Oclgrind cannot run
#else
#define INLINE static inline __attribute__((always_inline))
#endif

// A GPU keeps a private array in registers only if each index is a constant. On a CPU, forced
// unrolling lengthens the build, and pays only where a loop does nothing but move vectors.
#define ALWAYS_UNROLL _Pragma("unroll")
#ifdef GPU
#define ON_GPU true
#define UNROLL ALWAYS_UNROLL
#else
#define ON_GPU false
#define UNROLL
#endif

// The high multiply of fixed_point.h shifts right by 31. Before that, these are 1 and a half.
#define HIGH_MUL_ONE (1L << 31)
#define HIGH_MUL_HALF (1L << 30)

// A vendor's header may replace a primitive by a quicker one with the same bits. It defines the
// primitive's name as a macro, and the portable form stands inside "#ifndef name".
#ifdef NVIDIA
#include "nvidia/primitives.h"
#endif
#ifdef POCL
#include "pocl/primitives.h"
#ifdef __x86_64__
#include "x86/primitives.h"
#endif
#endif

INLINE long cdiv(long a, long b) { return (a + b - 1) / b; }

// Takes the last digit, in base `base`, off an index. 64-bit division is slow, and rarely needed.
INLINE long take_digit(long *index, long base) {
    const bool is_wide = (*index | base) >> 32;
    const long rest = is_wide ? *index / base : (long)((uint)*index / (uint)base);
    const long digit = *index - rest * base;
    *index = rest;
    return digit;
}

// Where a batch of matrices lies in its buffer, in elements. Columns are adjacent.
typedef struct {
    long offset, row, batch;
} Layout;

#define ROW(matrix, z, i) \
    ((matrix) + (matrix##_layout.offset + (z) * matrix##_layout.batch + (i) * matrix##_layout.row))
