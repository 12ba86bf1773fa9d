// Finishing and storing the sums that a warp holds, for mma.cl and wgmma.cl.
//
// A warp works on 16 x 64 sums at a time: eight results of mma, a "part". As they lie in registers,
// a lane has two adjacent columns out of every eight. A trip through SCRATCH_BYTES of local memory
// gives it four adjacent ones in every second row instead: it then needs few columns' scales, and
// the warp's stores are contiguous. Each row is permuted, to avoid bank conflicts.
#include "nvidia.h"

#define SCRATCH_BYTES (16 * 64 * 4)
#define COLUMN (LANE % 16 * 4)
#define FIRST_ROW (LANE / 16)

// Row `row + more_rows`, column `column + more_columns`, where no bit is set in both terms of a sum.
// With constants for the second terms, a few registers hold all of a lane's addresses.
INLINE __local uint *in_scratch(__local uint *scratch, int row, int column, int more_rows, int more_columns) {
    const int base = row * 64 + (column ^ row % 4 * 8);
    return scratch + (base ^ more_rows % 4 * 8 ^ more_columns % 32) + (more_rows * 64 + more_columns / 32 * 32);
}
#define FOUR(i) (*(__local uint4 *)in_scratch(scratch, FIRST_ROW, COLUMN, 2 * (i), 0))

// Assembly, or the compiler would turn the condition into an index, and keep the sums in memory.
INLINE void put_part_if(bool wanted, __local uint *scratch, const uint *sums) {
    UNROLL for (int i = 0; i < 16; i++)
        __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.shared.v2.u32 [%0], {%1, %2}; }" ::
                         "r"(LOCAL_ADDRESS(in_scratch(scratch, LANE / 4, LANE % 4 * 2, i % 2 * 8, i / 2 * 8))),
                         "r"(sums[2 * i]), "r"(sums[2 * i + 1]), "r"((int)wanted) : "memory");
}

INLINE void store_four(int4 x, __global OUT_TYPE *p) {
    if (sizeof(OUT_TYPE) > 1) return STORE(OUT_TYPE, CONVERT(OUT_TYPE, x), p, WHOLE);
    const uint word = low_bytes(x.x, x.y, x.z, x.w);
    write_words(&word, p, 1);
}

// Real results have a scale for each of a lane's rows.
INLINE void load_rows(Output outputs[8], const Epilogue *epilogue, long top, int rows) {
    UNROLL for (int i = 0; i < 8; i++) outputs[i] = output_of_row(epilogue, top + min(FIRST_ROW + 2 * i, rows - 1));
}

// `aligned` promises a whole part in which each four outputs are aligned.
INLINE void store_part(const Output outputs[8], const Columns *columns, __local uint *scratch,
                       __global OUT_TYPE *corner, long row_step, int rows, int width, bool aligned) {
    int4 results[8];
    UNROLL for (int i = 0; i < 8; i++) results[i] = apply_stage(as_int4(FOUR(i) + columns->common), columns->scale, outputs[i]);
    if (aligned) {
        corner += FIRST_ROW * row_step + COLUMN;
        UNROLL for (int i = 0; i < 8; i++, corner += 2 * row_step) store_four(results[i], corner);
        return;
    }
    // One more trip, so that neighbouring lanes store neighbouring elements.
    UNROLL for (int i = 0; i < 8; i++) FOUR(i) = as_uint4(results[i]);
    sync_warp();
    corner += LANE;
    _Pragma("unroll 1") for (int row = 0; row < rows; row += 8) {
        int values[16];
        UNROLL for (int i = 0; i < 16; i++) values[i] = as_int(*in_scratch(scratch + row * 64, 0, LANE, i / 2, i % 2 * 32));
        UNROLL for (int i = 0; i < 8; i++, corner += row_step)
            UNROLL for (int j = 0; j < 2; j++)
                if (row + i < rows && j * 32 + LANE < width) corner[j * 32] = values[2 * i + j];
    }
}

// The usual case, in one straight run of instructions: four whole parts, and no row terms.
INLINE void store_whole_parts(const Epilogue *epilogue, const uint *sums, int down, int right, __local uint *scratch,
                              __global OUT_TYPE *corner, long row_step, long top, long left, const bool aligned) {
    Columns columns = load_columns(epilogue, left + COLUMN, WHOLE), next = columns;
    Output outputs[8];
    UNROLL for (int part = 0; part < 4; part++, corner += down * row_step + right, columns = next) {
        if (down || part == 0) load_rows(outputs, epilogue, top + part * down, 16);
        sync_warp();
        put_part_if(true, scratch, sums + 32 * part);
        if (right && part < 3) next = load_columns(epilogue, left + (part + 1) * right + COLUMN, WHOLE);
        sync_warp();
        store_part(outputs, &columns, scratch, corner, row_step, 16, 64, aligned);
    }
}

// Stores four parts, each `down` rows and `right` columns from the one before.
INLINE void store_sums(const Epilogue *epilogue, const uint *sums, int down, int right, __local uint *scratch,
                       __global OUT_TYPE *out, long row_step, long top, long m, long left, long n) {
    __global OUT_TYPE *corner = out + top * row_step + left;
    const bool aligned = ALL_ALIGNED(VEC(OUT_TYPE), corner, row_step);
    if (top + 3 * down + 16 <= m && left + 3 * right + 64 <= n && !has_row_terms(epilogue) &&
        ALL_ALIGNED(int4, epilogue->bias, 0) && ALL_ALIGNED(int4, epilogue->column_sums, 0)) {
        if (aligned) store_whole_parts(epilogue, sums, down, right, scratch, corner, row_step, top, left, true);
        else store_whole_parts(epilogue, sums, down, right, scratch, corner, row_step, top, left, false);
        return;
    }
    _Pragma("unroll 1") for (int part = 0; part < 4 && top < m && left < n; part++, top += down, left += right) {
        const int rows = real_elements(top, 16, m), width = real_elements(left, 64, n);
        const Columns columns = load_columns(epilogue, left + COLUMN, real_elements(COLUMN, 4, width));
        Output outputs[8];
        load_rows(outputs, epilogue, top, rows);
        sync_warp();
        UNROLL for (int p = 0; p < 4; p++) put_part_if(p == part, scratch, sums + 32 * p);
        sync_warp();
        if (has_row_terms(epilogue))
            UNROLL for (int i = 0; i < 8; i++)
                FOUR(i) = add_row_terms(epilogue, &columns, FOUR(i), top + min(FIRST_ROW + 2 * i, rows - 1));
        store_part(outputs, &columns, scratch, out + top * row_step + left, row_step, rows, width,
                   aligned && rows == 16 && width == 64);
    }
}
