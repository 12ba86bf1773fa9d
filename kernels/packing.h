// Packed layouts, for the kernels that write them and those that read them.
//
// A matrix is cut into blocks, and `group` neighbours across K share a row of the packed matrix.
// A block is stored as `runs` runs of `run` elements. With two blocks a and b of two runs each:
//
//   not interleaved   a0 a1 b0 b1 | the same for the next step of K | ...
//   interleaved       a0 b0 a1 b1 | ...
#include "vectors.h"

typedef struct {
    long group, interleave;
} Packing;

typedef struct {
    long row, start;  // of the block's first run, at the first step of K
    long run_step, k_step;
} PackedBlock;

INLINE PackedBlock find_block(long block, int runs, int run, Packing packing) {
    PackedBlock found;
    const long member = take_digit(&block, packing.group);
    found.row = block;
    found.start = member * (packing.interleave ? run : runs * run);
    found.run_step = packing.interleave ? packing.group * run : run;
    found.k_step = packing.group * runs * run;
    return found;
}
