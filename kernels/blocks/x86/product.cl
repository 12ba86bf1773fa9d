// The product with weights in blocks on x86. blocks.h has the formula and the layouts.
//
// A work-item computes ROWS x PANEL results. Each lane of a register is a column, so a lane adds
// its own blocks in order, and nothing is ever summed across lanes:
//
//   for each block
//       for each step      load a word of each column, and split it into low and high weights
//           for each row   multiply both by that row's words, repeated in all lanes
//       for each row       scale the sums, and add them to the totals
//
// The instructions take unsigned weights and signed x. They are assembly, because PoCL's compiler
// may assume an older processor than the one that it runs on.
//
//   blocks_vnni, VECTOR_SIZE 16  vpdpbusd adds four products to a 32-bit lane. 8-bit weights are
//                                made unsigned by adding 128, which joins their zero point.
//   blocks_avx2, VECTOR_SIZE 8   vpmaddubsw adds two products into 16 bits. At four bits, a RUN of
//                                4 steps stays within them: 16 * 15 * 127 < 2^15. At eight bits
//                                only one pair does, and only once w has passed its sign to x.
//   ROWS  1 to 8;  LOCAL_SIZE 1
#include "blocks/product.h"

#if !defined(__AVX2__) || defined(BLOCKS_VNNI) && !defined(__AVX512BW__)
#error "this OpenCL compiler does not know the processor's vector registers; use a newer PoCL"
#endif

#define EACH(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#define LANES VECTOR_SIZE
#define REGISTERS (PANEL / LANES)
#define RUN (STEPS % 4 ? 2 : 4)
#define BLOCKS_AHEAD (256 / WORDS_A_BLOCK)  // up to 16 KB of w
typedef VEC(int) Register;

#ifdef BLOCKS_VNNI
#define NAME blocks_vnni
#define LIFT (BITS == 8 ? 128 : 0)

INLINE Register multiply_add(Register sums, Register weights, Register terms, bool is_first) {
    if (BITS == 8) weights ^= (int)0x80808080;
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(terms));
    return sums;
}

INLINE Register begin_run(Register sums) { return sums; }
INLINE Register end_run(Register sums, Register run) { return run; }
#endif

#ifdef BLOCKS_AVX2
#define NAME blocks_avx2
#define LIFT 0
#define DEFINE_INSTRUCTION(name)                                          \
    INLINE Register name(Register a, Register b) {                        \
        __asm__ volatile(#name " %2, %1, %0" : "=x"(a) : "x"(a), "x"(b)); \
        return a;                                                         \
    }
DEFINE_INSTRUCTION(vpmaddubsw)
DEFINE_INSTRUCTION(vpmaddwd)
DEFINE_INSTRUCTION(vpaddw)
DEFINE_INSTRUCTION(vpaddd)
DEFINE_INSTRUCTION(vpsignb)

INLINE Register add_halves(Register pairs) { return vpmaddwd(pairs, SPLAT(int, 0x00010001)); }

INLINE Register multiply_add(Register run, Register weights, Register terms, bool is_first) {
    if (BITS == 4) {
        const Register pairs = vpmaddubsw(weights, terms);
        return is_first ? pairs : vpaddw(run, pairs);
    }
    Register sizes;
    __asm__("vpabsb %1, %0" : "=x"(sizes) : "x"(weights));
    const Register fours = add_halves(vpmaddubsw(sizes, vpsignb(terms, weights)));
    return is_first ? fours : vpaddd(run, fours);
}

INLINE Register begin_run(Register sums) { return 0; }
INLINE Register end_run(Register sums, Register run) {
    return sums + (BITS == 4 ? add_halves(run) : run);
}
#endif

#ifdef NAME
INLINE VEC(float) read_scales(__global const Scale *scales) {
#if HALF_SCALES
    VEC(float) wide;
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "v"(VLOAD((__global const short *)scales)));
    return wide;
#else
    return VLOAD(scales);
#endif
}

// Into L2. A prefetch only warms the cache, so one past the end of w does no harm.
INLINE void prefetch_line(__global const void *p) {
    __asm__ volatile("prefetcht1 %0" :: "m"(*(__global const char *)p));
}

// The low weights of a step, or the high ones.
INLINE Register read_weights(__global const uint *words, int step, bool is_high) {
    if (BITS == 8) return AS(int, VLOAD(words + (is_high ? step + STEPS : step) * PANEL));
    const VEC(uint) word = VLOAD(words + step * PANEL);
    return AS(int, (is_high ? word >> 4 : word) & NIBBLES);
}

INLINE void add_run(Register sums[ROWS][REGISTERS], __global const uint *words,
                    __global const int *terms, int first_step) {
    Register runs[ROWS][REGISTERS];
    EACH(r, ROWS) EACH(j, REGISTERS) runs[r][j] = begin_run(sums[r][j]);
    EACH(i, 2 * RUN) {
        const int step = first_step + i / 2;
        const int side = i % 2;
        Register weights[REGISTERS];
        EACH(j, REGISTERS) weights[j] = read_weights(words + j * LANES, step, side);
        EACH(r, ROWS) {
            const Register term = terms[(r * STEPS + step) * 2 + side];
            EACH(j, REGISTERS) runs[r][j] = multiply_add(runs[r][j], weights[j], term, i == 0);
        }
    }
    EACH(r, ROWS) EACH(j, REGISTERS) sums[r][j] = end_run(sums[r][j], runs[r][j]);
}

// Out of line, since PoCL compiles three copies of whatever is inlined into a kernel.
static __attribute__((noinline)) void multiply_tile(
    float results[ROWS][PANEL], __global const uint2 *x, __global const RowBlock *x_blocks,
    __global const uint *w, __global const Scale *w_scales, __global const char *w_zero_points,
    int offset, long blocks) {
    VEC(float) totals[ROWS][REGISTERS] = {{0}};
    for (long b = 0; b < blocks; b++) {
        __global const uint *const words = w + b * WORDS_A_BLOCK * PANEL;
        EACH(word, WORDS_A_BLOCK)
            prefetch_line(words + (BLOCKS_AHEAD * WORDS_A_BLOCK + word) * PANEL);
        prefetch_line(w_scales + (b + BLOCKS_AHEAD) * PANEL);

        Register sums[ROWS][REGISTERS] = {{0}};
        for (int step = 0; step < STEPS; step += RUN)
            add_run(sums, words, (__global const int *)(x + b * ROWS * STEPS), step);

        EACH(j, REGISTERS) {
            const long at = b * PANEL + j * LANES;
            const VEC(float) w_scale = read_scales(w_scales + at);
            Register zero = offset + LIFT;
            if (ZERO_POINTS) zero += CONVERT(int, VLOAD(w_zero_points + at));
            EACH(r, ROWS) {
                const RowBlock row = x_blocks[b * ROWS + r];
                const Register sum = sums[r][j] - zero * row.sum;
                totals[r][j] += SCALED(CONVERT(float, sum), w_scale, row.scale);
            }
        }
    }
    EACH(r, ROWS) EACH(j, REGISTERS) VSTORE(totals[r][j], results[r] + j * LANES);
}

KERNEL NAME(BLOCK_PRODUCT_PARAMETERS) {
    // Work-items that follow each other share a panel, which then stays in the cache.
    long panel = get_global_id(0);
    const long tile = take_digit(&panel, cdiv(m, ROWS));
    const long x_start = tile * blocks * ROWS;
    const long w_start = panel * blocks * PANEL;

    float results[ROWS][PANEL];
    multiply_tile(results, x + x_start * STEPS, x_blocks + x_start, w + w_start * WORDS_A_BLOCK,
                  w_scales + w_start, w_zero_points + w_start, offset, blocks);

    for (long row = tile * ROWS; row < min(m, (tile + 1) * ROWS); row++) {
        for (long column = panel * PANEL; column < min(n, (panel + 1) * PANEL); column++) {
            const float total = results[row % ROWS][column % PANEL];
            y[row * n + column] = finish(total, bias, column, limits);
        }
    }
}
#endif
