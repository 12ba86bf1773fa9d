// A panel of the product in cpu/product.cl, on AMX's tiles.

// Tiles 0 to 3 hold sums, 4 and 5 hold A, and 6 and 7 hold B.
#define TILES 8
#define TILE_ROWS 16
#define TILE_ROW_BYTES 64
#define TILE_COLUMNS (TILE_ROW_BYTES / LANE_BYTES)
#define PANEL_ROW_BYTES (NR * LANE_BYTES)

#define TILE_MOVE(text, p, step) __asm__ volatile(text ::"r"(p), "r"((long)(step)) : "memory")
#define TILE_LOAD(tile, p, step) TILE_MOVE("tileloadd (%0,%1), %%tmm" #tile, p, step)
#define TILE_STREAM(tile, p, step) TILE_MOVE("tileloaddt1 (%0,%1), %%tmm" #tile, p, step)
#define TILE_STORE(tile, p, step) TILE_MOVE("tilestored %%tmm" #tile ", (%0,%1)", p, step)
#define TILE_DOT(sum, a, b)                               \
    __asm__ volatile("tdpb" LETTER(A_TYPE) LETTER(B_TYPE) \
                     "d %%tmm" #b ", %%tmm" #a ", %%tmm" #sum ::)
#define EACH_SUM(MOVE, p)                         \
    MOVE(0, p, PANEL_ROW_BYTES);                  \
    MOVE(1, p + TILE_COLUMNS, PANEL_ROW_BYTES);   \
    MOVE(2, p + TILE_ROWS * NR, PANEL_ROW_BYTES); \
    MOVE(3, p + TILE_ROWS * NR + TILE_COLUMNS, PANEL_ROW_BYTES)

// What ldtilecfg reads. It has room for 16 tiles.
typedef struct {
    uchar palette, start_row, reserved[14];
    ushort row_bytes[16];
    uchar rows[16];
} TileConfig;

INLINE void begin_tiles(void) {
    TileConfig config = {.palette = 1};
    for (int tile = 0; tile < TILES; tile++) {
        config.row_bytes[tile] = TILE_ROW_BYTES;
        config.rows[tile] = TILE_ROWS;
    }
    __asm__ volatile("ldtilecfg (%0)" ::"r"(&config) : "memory");
}

INLINE void end_tiles(void) { __asm__ volatile("tilerelease"); }

// Rows past `rows` hold whatever was in the block of A before. Their sums are never stored.
INLINE void multiply_panel(uint *sums, bool first, const Term *a, int rows,
                           __global const B_TYPE *panel, int steps,
                           __global const B_TYPE *upcoming) {
    __global const B_TYPE *const upcoming_end = upcoming + steps * K_STEP * NR;
    for (int top = 0; top < rows; top += MR) {
        if (first) {
            __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
        } else {
            EACH_SUM(TILE_LOAD, sums);
        }
        for (int t = 0; t < steps * K_STEP; t += K_STEP) {
            TILE_STREAM(4, a + t, A_STEP);
            TILE_LOAD(6, panel + t * NR, PANEL_ROW_BYTES);
            TILE_DOT(0, 4, 6);
            TILE_LOAD(7, panel + t * NR + TILE_ROW_BYTES, PANEL_ROW_BYTES);
            TILE_DOT(1, 4, 7);
            TILE_STREAM(5, a + TILE_ROWS * A_STEP + t, A_STEP);
            TILE_DOT(2, 5, 6);
            TILE_DOT(3, 5, 7);
            if (upcoming < upcoming_end) {
                FULL_UNROLL for (int line = 0; line < 4; line++) {
                    __asm__(PREFETCH_L2 ::"m"(*upcoming));
                    upcoming += CACHE_LINE;
                }
            }
        }
        EACH_SUM(TILE_STORE, sums);
        sums += MR * NR;
        a += MR * A_STEP;
    }
}
