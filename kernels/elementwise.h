// The frame of element-wise kernels: any strides, broadcasting, and a shifted first block.
//
// One work-item handles VECTOR_SIZE neighbours along the last axis. A kernel lists its output and
// inputs in the order in which the host's Call.map passes them, then any scalars (each integer as
// a long):
//
//   KERNEL negate(OUTPUT(int, y), INPUT(int, x)) {
//       if (is_spare(&extent)) return;
//       const Place at = locate(&extent);
//       PUT(int, y, -GET(int, x));
//   }
#include "floats.h"
#include "leftovers.h"

#define MAX_RANK 6

// Both run from the last axis outward, in elements. A broadcast axis has stride 0.
typedef struct {
    long items, rank, size[MAX_RANK];
} Extent;

typedef struct {
    long offset, stride[MAX_RANK];
} Strides;

typedef struct {
    Span span;
    long rank, index[MAX_RANK];
} Place;

// A launch is rounded up to whole groups.
INLINE bool is_spare(const Extent *extent) { return (long)get_global_id(0) >= extent->items; }

INLINE Place locate(const Extent *extent) {
    Place at;
    long item = get_global_id(0);
    const long blocks = cdiv(extent->size[0], VECTOR_SIZE);
    at.rank = extent->rank;
    const long block = at.rank > 1 ? take_digit(&item, blocks) : item;
    at.span = shifted_block(block, VECTOR_SIZE, extent->size[0]);
    at.index[0] = at.span.start;
    _Pragma("unroll") for (int axis = 1; axis < MAX_RANK; axis++)
        at.index[axis] = axis + 1 < at.rank ? take_digit(&item, extent->size[axis]) : item;
    return at;
}

INLINE long position(const Strides *strides, const Place *at) {
    long position = strides->offset + at->index[0] * strides->stride[0];
    if (at->rank > 1)  // axes past the rank have stride 0
        _Pragma("unroll") for (int axis = 1; axis < MAX_RANK; axis++)
            position += at->index[axis] * strides->stride[axis];
    return position;
}

#define OUTPUT(type, name) Extent extent, __global type *name, Strides name##_strides
#define INPUT(type, name) __global const type *name, Strides name##_strides

#define ADDRESS(name) (name + position(&name##_strides, &at))
#define GET(type, name)                                                                   \
    (name##_strides.stride[0]                                                             \
         ? JOIN(load_, type)(ADDRESS(name), name##_strides.stride[0], at.span.loads)      \
         : SPLAT(type, *ADDRESS(name)))
#define PUT(type, name, value) \
    JOIN(store_, type)(value, ADDRESS(name), name##_strides.stride[0], at.span.stores)

// A QArray is three inputs, so per-channel parameters are just inputs that broadcast.
#define PARAMS(name) INPUT(float, name##_scale), INPUT(int, name##_zero_point)
#define QUANTIZED(type, name) INPUT(type, name), PARAMS(name)
#define CENTRED(type, name) (CONVERT(int, GET(type, name)) - GET(int, name##_zero_point))
#define REAL(type, name) (CONVERT(float, CENTRED(type, name)) * GET(float, name##_scale))

// The usual case, for which a kernel may have a path without strides or branches.
#define STREAMED(name) (name + name##_strides.offset + at.span.start)
#define STREAMS(type, name)                                                              \
    (at.rank == 1 && at.span.stores == VECTOR_SIZE && name##_strides.stride[0] == 1 &&   \
     ALL_ALIGNED(VEC(type), STREAMED(name), 0))
#define PER_TENSOR(name) \
    (name##_scale_strides.stride[0] == 0 && name##_zero_point_strides.stride[0] == 0)
#define FIRST(name) name[name##_strides.offset]
#define STREAMED_REAL(type, name) \
    (CONVERT(float, LOAD_WHOLE_AS_INT(type, STREAMED(name)) - FIRST(name##_zero_point)) * \
     FIRST(name##_scale))

// Clamps to the range of uchar, char or short.
#define LOWEST(type) ((type)-1 < 0 ? -(1 << (8 * sizeof(type) - 1)) : 0)
#define NARROW(type, x) \
    CONVERT(type, bound_int(x, LOWEST(type), LOWEST(type) + (1 << 8 * sizeof(type)) - 1))

// Limits a float to the range of nearest_even and nearest_away. NARROW saturates long before that.
INLINE VEC(float) limited(VEC(float) x) { return bound_float(x, -0x1p22f, 0x1p22f); }

// Infinity times 0, and the like, count as 0.
INLINE VEC(float) number(VEC(float) x) { return x == x ? x : SPLAT(float, 0); }
INLINE VEC(float) in_steps(VEC(float) real, VEC(float) scale) {
    return number(divide(real, scale));
}
