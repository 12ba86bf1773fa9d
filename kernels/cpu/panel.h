// A panel of the product in product.cl, in vector registers.

#define REGISTERS (NR / LANES)  // in a row of the tile
typedef struct {
    B_TYPE bytes[LANES * TERMS_A_LANE];
} PackedRegister;

INLINE Register load_b(__global const PackedRegister *p) {
    Register b;
#if ISA == DOTPROD
    b = VLOAD((__global const uint *)p);
#else
    if (!WIDENS) __asm__("vmovdqu32 %1, %0" : "=v"(b) : "m"(*p));
    else if (B_SIGNED) __asm__("vpmovsxbw %1, %0" : "=v"(b) : "m"(*p));
    else __asm__("vpmovzxbw %1, %0" : "=v"(b) : "m"(*p));
#endif
    return b;
}

// Where a tile gets B. The first tile of a panel keeps what it widens, for those that follow.
enum Source { PACKED, PACKED_AND_KEEP, KEPT };

INLINE void multiply_tile(const int rows, const enum Source source, Register *sums, bool first,
                          const Term *a, __global const PackedRegister *b, Register *kept,
                          int steps, __global const B_TYPE *upcoming) {
    Register tile[MR * REGISTERS];
    long starts[MR];
    FULL_UNROLL for (int r = 0; r < rows; r++) starts[r] = r * A_STEP * sizeof(Term);
    FULL_UNROLL for (int i = 0; i < rows * REGISTERS; i++) tile[i] = first ? 0 : sums[i];

    _Pragma("unroll 2") for (long step = 0; step < steps; step++) {
        Register b_row[REGISTERS];
        FULL_UNROLL for (int j = 0; j < REGISTERS; j++) {
            const long at = step * REGISTERS + j;
            b_row[j] = source == KEPT ? kept[at] : load_b(b + at);
            if (source == PACKED_AND_KEEP) kept[at] = b_row[j];
        }
        if (source != KEPT && upcoming) {
            FULL_UNROLL for (int line = 0; line < NR * K_STEP; line += CACHE_LINE) {
                __asm__(PREFETCH_L2 ::"m"(upcoming[step * NR * K_STEP + line]));
            }
        }
        const uchar *const a_lanes = (const uchar *)a + LANE_BYTES * step;
        multiply_step(tile, rows, REGISTERS, a_lanes, starts, false, b_row, B_SIGNED);
    }

    FULL_UNROLL for (int i = 0; i < rows * REGISTERS; i++) sums[i] = tile[i];
}

// sums[rows][NR] (+)= a[rows][steps * K_STEP] times a panel of B, while `upcoming` is prefetched.
INLINE void multiply_panel(uint *sums, bool first, const Term *a, int rows,
                           __global const B_TYPE *panel, int steps,
                           __global const B_TYPE *upcoming) {
    Register kept[WIDENS ? KC / K_STEP * REGISTERS : 1];
#define TILE(height, source, upcoming)                                                    \
    multiply_tile(height, source, (Register *)(sums + top * NR), first, a + top * A_STEP, \
                  (__global const PackedRegister *)panel, kept, steps, upcoming)
    __builtin_assume(upcoming != 0);
    int top = 0;
    for (; top + MR <= rows; top += MR) {
        if (top == 0) TILE(MR, WIDENS ? PACKED_AND_KEEP : PACKED, upcoming);
        else TILE(MR, WIDENS ? KEPT : PACKED, 0);
    }
    switch (rows - top) {
        case 1: TILE(1, PACKED, upcoming); break;
        case 2: TILE(2, PACKED, upcoming); break;
        case 3: TILE(3, PACKED, upcoming); break;
        case 4: TILE(4, PACKED, upcoming); break;
        case 5: TILE(5, PACKED, upcoming); break;
    }
}

INLINE void begin_tiles(void) {}
INLINE void end_tiles(void) {}
