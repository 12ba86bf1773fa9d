// From int32 sums to stored integers, with one multiplier. Equals ScaledSum in lowpcl.operators.
//
//   scale_sums         y = saturate(stage(sum + addend))
//   scale_sums_affine  y = saturate(nearest(sum * ratio + offset) + zero_point), in float32 steps
//
//   Y_TYPE              uchar, char or short
//   OUT_TYPE, ROUNDING  scale_sums only: as in stages.h
#include "elementwise.h"

#ifndef Y_TYPE
#error "build with -DY_TYPE=<uchar, char or short>"
#endif

#ifdef SCALE_SUMS
#include "epilogue.h"

KERNEL scale_sums(OUTPUT(Y_TYPE, y), INPUT(int, sums), long addend, EPILOGUE_PARAMETERS) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    const Epilogue epilogue = epilogue_of(EPILOGUE_ARGUMENTS, 0);
    const Columns columns = load_columns(&epilogue, 0, VECTOR_SIZE);
    const VEC(uint) acc = AS(uint, GET(int, sums)) + (uint)addend;
    PUT(Y_TYPE, y, NARROW(Y_TYPE, finish_columns(&epilogue, &columns, acc)));
}
#endif

#ifdef SCALE_SUMS_AFFINE
KERNEL scale_sums_affine(OUTPUT(Y_TYPE, y), INPUT(int, sums), float ratio, float offset,
                         long zero_point, long ties_away) {
    if (is_spare(&extent)) return;
    const Place at = locate(&extent);
    const VEC(float) steps = limited(CONVERT(float, GET(int, sums)) * ratio + offset);
    const VEC(int) whole = ties_away ? nearest_away(steps) : nearest_even(steps);
    PUT(Y_TYPE, y, NARROW(Y_TYPE, whole + (int)zero_point));
}
#endif
