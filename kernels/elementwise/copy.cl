// Copies one strided view to another: any transpose, slice, fill or broadcast is this kernel.
//
//   TYPE  uchar, short or uint: any integer of the elements' size
#include "elementwise.h"

#ifndef TYPE
#error "build with -DTYPE=<uchar, short or uint>"
#endif

#ifdef STRIDED_COPY
KERNEL strided_copy(OUTPUT(TYPE, target), INPUT(TYPE, source)) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    PUT(TYPE, target, GET(TYPE, source));
}
#endif
