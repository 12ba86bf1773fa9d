// Packs a convolution's weights for convolution.cl, less their zero points, and sums them.
//
// w is [runs][terms][outputs]. Each run is filled with 0 to whole lanes, and `packed` is
// [panels][runs][lanes a run][2 registers of outputs]. Each output's sum follows, from int
// `sums_offset` on. One work-item packs one register's outputs. The host picks an ISA whose terms
// can hold the differences.
//
//   ISA, VECTOR_SIZE  as in tile.h
#ifdef PACK_FILTERS
#include "tile.h"

KERNEL pack_filters(__global Register *packed, long sums_offset, __global const uchar *w,
                    Layout w_layout, long runs, long terms, long outputs, long is_signed,
                    __global const int *zero_points, long zero_point) {
    const long item = get_global_id(0);
    const long left = item * LANES;
    const int width = real_elements(left, LANES, outputs);
    // With its top bit flipped, a signed byte is unsigned, and SIGN_BIT greater.
    const int flip = is_signed ? SIGN_BIT : 0;
    const VEC(int) centre =
        zero_points ? LOAD(int, zero_points + left, width) : SPLAT(int, zero_point);
    const uint term_mask = (1u << TERM_BITS) - 1;
    const long panel_registers = 2 * runs * cdiv(terms, TERMS_A_LANE);
    __global Register *to = packed + (item / 2) * panel_registers + item % 2;

    Register sums = 0;
    for (long run = 0; run < runs; run++) {
        for (long start = 0; start < terms; start += TERMS_A_LANE) {
            Register lanes = 0;
            for (int t = 0; t < real_elements(start, TERMS_A_LANE, terms); t++) {
                const VEC(uchar) bytes = load_bytes(ROW(w, run, start + t) + left, width);
                const Register term = AS(uint, (CONVERT(int, bytes) ^ flip) - (centre + flip));
                lanes |= (term & term_mask) << (TERM_BITS * t);
                sums += term;
            }
            *to = lanes;
            to += 2;
        }
    }
    STORE(uint, sums, (__global uint *)packed + sums_offset + left, width);
}
#endif
