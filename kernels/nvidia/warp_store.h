// Finishing and storing the sums that a warp holds, for mma.cl and wgmma.cl.
//
// A warp works on 16 x 64 sums at a time: eight results of mma, a "part". As they lie in registers,
// a lane has two adjacent columns out of every eight. A trip through SCRATCH_BYTES of local memory
// gives it four adjacent ones in every second row instead: it then needs few columns' scales, and
// the warp's stores are contiguous. Each row is permuted, to avoid bank conflicts.
#include "nvidia.h"

#define PARTS 4  // that a warp holds
#define PART_ROWS 16
#define PART_COLUMNS 64
#define PART_SUMS (PART_ROWS * PART_COLUMNS / WARP_SIZE)  // in each lane
#define SCRATCH_BYTES (PART_ROWS * PART_COLUMNS * 4)
#define BANKS 32

// After the trip, a lane has four columns from COLUMN on, in every second row from FIRST_ROW on.
#define COLUMN ((LANE % 16) * 4)
#define FIRST_ROW (LANE / 16)
#define OWN_ROWS (PART_ROWS / 2)

// A row's columns are permuted by an exclusive or with this.
INLINE int swizzle(int row) { return (row % 4) * 8; }

// Row `row + more_rows`, column `column + more_columns`, where no bit is set in both terms of a
// sum. With constants for the second terms, a few registers hold all of a lane's addresses.
INLINE __local uint *in_scratch(__local uint *scratch, int row, int column, int more_rows,
                                int more_columns) {
    const int base = row * PART_COLUMNS + (column ^ swizzle(row));
    const int permuted = base ^ swizzle(more_rows) ^ (more_columns % BANKS);
    const int offset = more_rows * PART_COLUMNS + (more_columns / BANKS) * BANKS;
    return scratch + permuted + offset;
}
#define FOUR(i) (*(__local uint4 *)in_scratch(scratch, FIRST_ROW, COLUMN, 2 * (i), 0))

// Assembly, or the compiler would turn the condition into an index, and keep the sums in memory.
INLINE void put_part_if(bool wanted, __local uint *scratch, const uint *sums) {
    UNROLL for (int i = 0; i < PART_SUMS / 2; i++) {
        __local uint *const pair =
            in_scratch(scratch, LANE / 4, (LANE % 4) * 2, (i % 2) * 8, (i / 2) * 8);
        __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; "
                         "@p st.shared.v2.u32 [%0], {%1, %2}; }"
                         :: "r"(LOCAL_ADDRESS(pair)), "r"(sums[2 * i]), "r"(sums[2 * i + 1]),
                            "r"((int)wanted)
                         : "memory");
    }
}

INLINE void store_four(int4 x, __global OUT_TYPE *p) {
    if (sizeof(OUT_TYPE) > 1) return STORE(OUT_TYPE, CONVERT(OUT_TYPE, x), p, WHOLE);
    const uint word = low_bytes(x.x, x.y, x.z, x.w);
    write_words(&word, p, 1);
}

// A lane's row number i in a part that has only so many `rows`.
INLINE int own_row(int i, int rows) { return min(FIRST_ROW + 2 * i, rows - 1); }

// Real results have a scale for each of a lane's rows.
INLINE void load_rows(Output outputs[OWN_ROWS], const Epilogue *epilogue, long top, int rows) {
    UNROLL for (int i = 0; i < OWN_ROWS; i++) {
        outputs[i] = output_of_row(epilogue, top + own_row(i, rows));
    }
}

// After one more trip, neighbouring lanes store neighbouring elements, eight rows at a time.
INLINE void store_unaligned(const int4 results[OWN_ROWS], __local uint *scratch,
                            __global OUT_TYPE *corner, long row_step, int rows, int width) {
    UNROLL for (int i = 0; i < OWN_ROWS; i++) FOUR(i) = as_uint4(results[i]);
    sync_warp();
    corner += LANE;
    _Pragma("unroll 1") for (int row = 0; row < rows; row += 8) {
        __local uint *const eight_rows = scratch + row * PART_COLUMNS;
        int values[8][2];
        UNROLL for (int i = 0; i < 8; i++) {
            UNROLL for (int j = 0; j < 2; j++) {
                values[i][j] = as_int(*in_scratch(eight_rows, 0, LANE, i, j * WARP_SIZE));
            }
        }
        UNROLL for (int i = 0; i < 8; i++, corner += row_step) {
            UNROLL for (int j = 0; j < 2; j++) {
                const int left = j * WARP_SIZE;
                if (row + i < rows && left + LANE < width) corner[left] = values[i][j];
            }
        }
    }
}

// `aligned` promises a whole part in which each four outputs are aligned.
INLINE void store_part(const Output outputs[OWN_ROWS], const Columns *columns,
                       __local uint *scratch, __global OUT_TYPE *corner, long row_step, int rows,
                       int width, bool aligned) {
    int4 results[OWN_ROWS];
    UNROLL for (int i = 0; i < OWN_ROWS; i++) {
        results[i] = apply_stage(as_int4(FOUR(i) + columns->common), columns->scale, outputs[i]);
    }
    if (!aligned) return store_unaligned(results, scratch, corner, row_step, rows, width);
    corner += FIRST_ROW * row_step + COLUMN;
    UNROLL for (int i = 0; i < OWN_ROWS; i++) {
        store_four(results[i], corner);
        corner += 2 * row_step;
    }
}

// The usual case, in one straight run of instructions: whole parts, and no row terms.
INLINE void store_whole_parts(const Epilogue *epilogue, const uint *sums, int down, int right,
                              __local uint *scratch, __global OUT_TYPE *corner, long row_step,
                              long top, long left, const bool aligned) {
    Columns next = load_columns(epilogue, left + COLUMN, WHOLE);
    Output outputs[OWN_ROWS];
    UNROLL for (int part = 0; part < PARTS; part++) {
        const Columns columns = next;
        if (down || part == 0) load_rows(outputs, epilogue, top + part * down, PART_ROWS);
        sync_warp();
        put_part_if(true, scratch, sums + PART_SUMS * part);
        if (right && part + 1 < PARTS) {
            next = load_columns(epilogue, left + (part + 1) * right + COLUMN, WHOLE);
        }
        sync_warp();
        store_part(outputs, &columns, scratch, corner, row_step, PART_ROWS, PART_COLUMNS, aligned);
        corner += down * row_step + right;
    }
}

// Stores all parts, each `down` rows and `right` columns from the one before.
INLINE void store_sums(const Epilogue *epilogue, const uint *sums, int down, int right,
                       __local uint *scratch, __global OUT_TYPE *out, long row_step, long top,
                       long m, long left, long n) {
    __global OUT_TYPE *corner = out + top * row_step + left;
    const bool aligned = ALL_ALIGNED(VEC(OUT_TYPE), corner, row_step);
    const bool all_whole = top + (PARTS - 1) * down + PART_ROWS <= m &&
                           left + (PARTS - 1) * right + PART_COLUMNS <= n;
    if (all_whole && !has_row_terms(epilogue) && ALL_ALIGNED(int4, epilogue->bias, 0) &&
        ALL_ALIGNED(int4, epilogue->column_sums, 0)) {
#define STORE_WHOLE_PARTS(aligned) \
    store_whole_parts(epilogue, sums, down, right, scratch, corner, row_step, top, left, aligned)
        if (aligned) STORE_WHOLE_PARTS(true);
        else STORE_WHOLE_PARTS(false);
        return;
    }
    _Pragma("unroll 1") for (int part = 0; part < PARTS && top < m && left < n; part++) {
        const int rows = real_elements(top, PART_ROWS, m);
        const int width = real_elements(left, PART_COLUMNS, n);
        const int own_width = real_elements(COLUMN, 4, width);
        const Columns columns = load_columns(epilogue, left + COLUMN, own_width);
        Output outputs[OWN_ROWS];
        load_rows(outputs, epilogue, top, rows);
        sync_warp();
        UNROLL for (int p = 0; p < PARTS; p++) {
            put_part_if(p == part, scratch, sums + PART_SUMS * p);
        }
        sync_warp();
        if (has_row_terms(epilogue)) {
            UNROLL for (int i = 0; i < OWN_ROWS; i++) {
                FOUR(i) = add_row_terms(epilogue, &columns, FOUR(i), top + own_row(i, rows));
            }
        }
        const bool whole = rows == PART_ROWS && width == PART_COLUMNS;
        store_part(outputs, &columns, scratch, out + top * row_step + left, row_step, rows, width,
                   aligned && whole);
        top += down;
        left += right;
    }
}
