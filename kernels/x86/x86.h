// All that is particular to x86: the instructions, and one tile's loop for each instruction set.
//
//   set     instruction  terms a lane  A is packed as  tile (MR x NR)
//   AVX2    vpmaddwd     2             int16           6 x 16
//   AVX512  vpmaddwd     2             int16           6 x 64
//   VNNI    vpdpbusd     4             bytes           6 x 64
//   AMX     tdpb??d      4             bytes           32 x 32
//
// vpmaddubsw would take bytes on AVX2, but it saturates on full-range data. vpmaddwd on widened
// operands is exact. The instructions are assembly, because PoCL's compiler may assume an older
// processor than the one that it runs on.
//
//   ISA  AVX2, AVX512, VNNI or AMX
//   KC   terms of K in a packed block of A; a multiple of 64

#define AVX2 1
#define AVX512 2
#define VNNI 3
#define AMX 4
#if !(ISA >= AVX2 && ISA <= AMX)
#error "build with -DISA=<AVX2, AVX512, VNNI or AMX>"
#endif
#if !defined(__AVX2__) || ISA != AVX2 && !defined(__AVX512BW__)
#error "this OpenCL compiler does not know the processor's vector registers; use a newer PoCL"
#endif

#define FULL_UNROLL _Pragma("unroll")
#define WIDENS (ISA <= AVX512)
#define MR (ISA == AMX ? 32 : 6)
#define NR (ISA == AVX2 ? 16 : ISA == AMX ? 32 : 64)
#define K_STEP (ISA == AMX ? 64 : WIDENS ? 2 : 4)

// vpdpbusd needs one operand of each sign. For a like pair, A's top bit is flipped, which adds
// A_SHIFT to its values.
#define A_SHIFT (ISA == VNNI && A_SIGNED == B_SIGNED ? (A_SIGNED ? 128 : -128) : 0)

#if WIDENS
typedef short Term;
#define TO_TERMS(bytes) CONVERT(short, bytes)
#else
typedef uchar Term;
#define TO_TERMS(bytes) (as_uchar16(bytes) ^ (uchar)A_SHIFT)
#endif
// A cache line more than KC, so that a tile's rows fall in different cache sets.
#define A_STEP (KC + 64 / (int)sizeof(Term))

#if ISA != AMX

#if ISA == AVX2
typedef uint Register __attribute__((ext_vector_type(8), may_alias));
#else
typedef uint Register __attribute__((ext_vector_type(16), may_alias));
#endif
typedef uint Lane __attribute__((may_alias));
#define REGISTERS (NR * 4 / (int)sizeof(Register))  // in a row of the tile
#define B_BYTES ((int)sizeof(Register) / (int)sizeof(Term))
typedef struct {
    B_TYPE bytes[B_BYTES];
} PackedRegister;

#if WIDENS && B_SIGNED
#define LOAD_B(b, p) __asm__("vpmovsxbw %1, %0" : "=v"(b) : "m"(*(p)))
#elif WIDENS
#define LOAD_B(b, p) __asm__("vpmovzxbw %1, %0" : "=v"(b) : "m"(*(p)))
#else
#define LOAD_B(b, p) __asm__("vmovdqu32 %1, %0" : "=v"(b) : "m"(*(p)))
#endif

// Volatile keeps the written order, in which the tile just fits the registers.
#if WIDENS
#define MULTIPLY_ADD(sum, a, b)                                   \
    {                                                             \
        Register pairs;                                           \
        __asm__ volatile("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" \
                         : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b)); \
    }
#elif B_SIGNED
#define MULTIPLY_ADD(sum, a, b) __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define MULTIPLY_ADD(sum, a, b) __asm__ volatile("vpdpbusd %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif

// Where a tile gets B. The first tile of a panel keeps what it widens, for those that follow.
enum Source { PACKED, PACKED_AND_KEEP, KEPT };

INLINE void multiply_tile(const int rows, const enum Source source, Register *sums, bool first,
                          const Term *a, __global const PackedRegister *b, Register *kept,
                          int steps, __global const B_TYPE *upcoming) {
    Register tile[MR][REGISTERS];
    FULL_UNROLL for (int r = 0; r < rows; r++)
        FULL_UNROLL for (int j = 0; j < REGISTERS; j++) tile[r][j] = first ? 0 : sums[r * REGISTERS + j];

    _Pragma("unroll 2") for (long step = 0; step < steps; step++) {
        Register b_row[REGISTERS];
        FULL_UNROLL for (int j = 0; j < REGISTERS; j++) {
            if (source == KEPT) b_row[j] = kept[step * REGISTERS + j];
            else LOAD_B(b_row[j], b + step * REGISTERS + j);
            if (source == PACKED_AND_KEEP) kept[step * REGISTERS + j] = b_row[j];
        }
        if (source != KEPT && upcoming)
            FULL_UNROLL for (int line = 0; line < NR * K_STEP; line += 64)
                __asm__("prefetcht1 %0" ::"m"(upcoming[step * NR * K_STEP + line]));
        FULL_UNROLL for (int r = 0; r < rows; r++) {
            const Register terms = ((const Lane *)(a + r * A_STEP))[step];
            FULL_UNROLL for (int j = 0; j < REGISTERS; j++) MULTIPLY_ADD(tile[r][j], terms, b_row[j]);
        }
    }

    FULL_UNROLL for (int r = 0; r < rows; r++)
        FULL_UNROLL for (int j = 0; j < REGISTERS; j++) sums[r * REGISTERS + j] = tile[r][j];
}

// sums[rows][NR] (+)= a[rows][steps * K_STEP] times a panel of B, while `upcoming` is prefetched.
INLINE void multiply_panel(uint *sums, bool first, const Term *a, int rows,
                           __global const B_TYPE *panel, int steps, __global const B_TYPE *upcoming) {
    Register kept[WIDENS ? KC / K_STEP * REGISTERS : 1];
#define TILE(height, source, upcoming)                                                   \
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

#else

// Tiles 0 to 3 hold sums, 4 and 5 hold A, and 6 and 7 hold B. Each is 16 rows of 64 bytes.
#define TILE_MOVE(text, p, step) __asm__ volatile(text ::"r"(p), "r"((long)(step)) : "memory")
#define TILE_LOAD(tile, p, step) TILE_MOVE("tileloadd (%0,%1), %%tmm" #tile, p, step)
#define TILE_STREAM(tile, p, step) TILE_MOVE("tileloaddt1 (%0,%1), %%tmm" #tile, p, step)
#define TILE_STORE(tile, p, step) TILE_MOVE("tilestored %%tmm" #tile ", (%0,%1)", p, step)
#define TILE_DOT(sum, a, b) \
    __asm__ volatile("tdpb" LETTER(A_TYPE) LETTER(B_TYPE) "d %%tmm" #b ", %%tmm" #a ", %%tmm" #sum ::)
#define EACH_SUM(MOVE, p)             \
    MOVE(0, p, NR * 4);               \
    MOVE(1, p + 16, NR * 4);          \
    MOVE(2, p + 16 * NR, NR * 4);     \
    MOVE(3, p + 16 * NR + 16, NR * 4)

INLINE void begin_tiles(void) {
    uchar config[64] = {1};  // the palette
    for (int tile = 0; tile < 8; tile++) config[16 + 2 * tile] = 64, config[48 + tile] = 16;
    __asm__ volatile("ldtilecfg (%0)" ::"r"(config) : "memory");
}

INLINE void end_tiles(void) { __asm__ volatile("tilerelease"); }

// Rows past `rows` hold whatever was in the block of A before. Their sums are never stored.
INLINE void multiply_panel(uint *sums, bool first, const Term *a, int rows,
                           __global const B_TYPE *panel, int steps, __global const B_TYPE *upcoming) {
    __global const B_TYPE *const upcoming_end = upcoming + steps * K_STEP * NR;
    for (int top = 0; top < rows; top += MR, sums += MR * NR, a += MR * A_STEP) {
        if (first) __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
        else { EACH_SUM(TILE_LOAD, sums); }
        for (int t = 0; t < steps * K_STEP; t += K_STEP) {
            TILE_STREAM(4, a + t, A_STEP);
            TILE_LOAD(6, panel + t * NR, NR * 4);
            TILE_DOT(0, 4, 6);
            TILE_LOAD(7, panel + t * NR + 64, NR * 4);
            TILE_DOT(1, 4, 7);
            TILE_STREAM(5, a + 16 * A_STEP + t, A_STEP);
            TILE_DOT(2, 5, 6);
            TILE_DOT(3, 5, 7);
            if (upcoming < upcoming_end)
                FULL_UNROLL for (int line = 0; line < 4; line++, upcoming += 64)
                    __asm__("prefetcht1 %0" ::"m"(*upcoming));
        }
        EACH_SUM(TILE_STORE, sums);
    }
}

#endif
