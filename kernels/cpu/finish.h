// Finishing and storing sums. In a layer with few terms, this takes longer than the multiplying.
// So on x86 the usual stages have a short way to the bits of apply_stage. All others take that.
#include "stages.h"
#include "tile.h"

#if ISA == DOTPROD
#define has_short_way(scale) false
#define store_short_way(...)
#else
#include "x86/short_way.h"
#endif

// out[r][0 to width] = stage(sums[r]). `sums` must have room for whole fours of rows.
INLINE void store_column(__global OUT_TYPE *out, long row_step, int rows, int width,
                         const Register *sums, Scale scale, Output output) {
    if (has_short_way(scale)) {
        NO_UNROLL for (int r = 0; r < rows; r += 4) {
            store_short_way((__global uchar *)out + r * row_step, row_step, rows - r, width,
                            sums + r, 4, 1, &scale, output);
        }
        return;
    }
    NO_UNROLL for (int r = 0; r < rows; r++) {
        const VEC(int) y = apply_stage(AS(int, sums[r]), scale, output);
        STORE(OUT_TYPE, CONVERT(OUT_TYPE, y), out + r * row_step, width);
    }
}
