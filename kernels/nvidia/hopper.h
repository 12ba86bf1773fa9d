// All that is particular to Hopper: wgmma, the copy engine and its barriers, as inline PTX.
//
// These need the target sm_90a, which no OpenCL build option selects. So they are built as PTX
// comments that start with HOPPER_ONLY. The host, in opencl/drivers/nvidia.py, then edits the
// program's PTX: it sets the target, uncomments them, and builds the result as a binary. It also
// makes each uint4 of the __local array `arena` a kilobyte, since the compiler allows only 48 KB.
#include "nvidia.h"

#define HOPPER_ONLY "// sm_90a: "
#define HOPPER(text, ...) __asm__ volatile(HOPPER_ONLY text "\n" : : __VA_ARGS__ : "memory")
#define HOPPER_PLAIN(text) __asm__ volatile(HOPPER_ONLY text "\n" ::: "memory")

#define TEAM_WARPS 4  // so many warps share a wgmma
#define TEAM_SIZE (TEAM_WARPS * WARP_SIZE)
#define TEAM_LINES 64   // the lines of A that it takes
#define WGMMA_TERMS 32  // and its terms
#define BOX_LINES 128
#define BOX_TERMS 128
#define BOX_PIECES (BOX_TERMS / PIECE)
#define MAP_BYTES 128

// Four warps together give up registers ("dec"), or take those given up ("inc").
#define SET_REGISTERS(way, count) HOPPER("setmaxnreg." way ".sync.aligned.u32 %0;", "n"(count))

// A barrier in local memory counts arrivals and copied bytes. Its phase flips when all have come.
INLINE void init_barrier(uint barrier, int arrivals) {
    HOPPER("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;",
           "r"(barrier), "r"(arrivals));
}
INLINE void arrive(uint barrier) {
    HOPPER("mbarrier.arrive.shared::cta.b64 _, [%0];", "r"(barrier));
}
INLINE void arrive_and_expect(uint barrier, int bytes) {
    HOPPER("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", "r"(barrier), "r"(bytes));
}
INLINE void arrive_after_copies(uint barrier) {  // those that this work-item started with cp.async
    HOPPER("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];", "r"(barrier));
}
INLINE void await_phase(uint barrier, int parity) {
    HOPPER("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
           "@!done bra again; }", "r"(barrier), "r"(parity));
}

INLINE void copy_bytes(uint to, __global const void *from, int bytes, uint barrier) {
    HOPPER("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
           "[%0], [%1], %2, [%3];", "r"(to), "l"(from), "r"(bytes), "r"(barrier));
}

// The copy engine cuts boxes out of a [batches][rows][columns] tensor of bytes, and
// fills what lies outside with zeros. It is told of the tensor by a map in global memory,
// which a whole warp drafts here, in zeroed local memory.
#define SET_MAP(field, bits, operands, ...)                                                     \
    HOPPER("tensormap.replace.tile." field ".shared::cta.b1024.b" #bits " [%0], " operands ";", \
           __VA_ARGS__)
#define SET_MAP_AXIS(axis, size, box)                                     \
    SET_MAP("global_dim", 32, #axis ", %1", "r"(draft), "r"((int)(size))); \
    SET_MAP("box_dim", 32, #axis ", %1", "r"(draft), "r"(box));           \
    SET_MAP("element_stride", 32, #axis ", %1", "r"(draft), "r"(1))

INLINE void make_map(__global void *map, uint draft, __global const void *tensor, long batches,
                     long rows, long columns, Layout layout) {
    HOPPER("st.shared.u32 [%0], 0;", "r"(draft + 4 * LANE));
    sync_warp();
    if (LANE == 0) {
        SET_MAP("global_address", 64, "%1", "r"(draft), "l"(tensor));
        SET_MAP("rank", 32, "2", "r"(draft));  // one less than the rank
        SET_MAP_AXIS(0, columns, BOX_TERMS);
        SET_MAP_AXIS(1, rows, BOX_LINES);
        SET_MAP_AXIS(2, batches, 1);
        SET_MAP("global_stride", 64, "0, %1", "r"(draft), "l"(layout.row));
        SET_MAP("global_stride", 64, "1, %1", "r"(draft), "l"(layout.batch));
        SET_MAP("swizzle_mode", 32, "3", "r"(draft));  // over BOX_TERMS bytes
    }
    sync_warp();
    HOPPER("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
           "[%0], [%1], %2; fence.proxy.tensormap::generic.acquire.gpu [%0], %2;",
           "l"(map), "r"(draft), "n"(MAP_BYTES));
    sync_warp();
}

INLINE void copy_box(uint to, __global const void *map, int batch, int row, int column,
                     uint barrier) {
    HOPPER("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
           "[%0], [%1, {%2, %3, %4}], [%5];",
           "r"(to), "l"(map), "r"(column), "r"(row), "r"(batch), "r"(barrier));
}

// wgmma finds an operand in local memory by a descriptor: `form`, plus the address, plus `advance`
// for each WGMMA_TERMS terms. Addresses and offsets count pieces.
typedef struct {
    ulong form;
    int advance;
} Operand;

// The fields of a descriptor. The offsets lead to the next piece of terms, and to the line 8 below.
#define START(pieces) ((ulong)(pieces))
#define LEADING_OFFSET(pieces) ((ulong)(pieces) << 16)
#define STRIDE_OFFSET(pieces) ((ulong)(pieces) << 32)
#define SWIZZLE_128_BYTES (1UL << 62)

// [k / PIECE][lines][PIECE], from line `first` on, which is a multiple of 8.
INLINE Operand as_pieces(int lines, int first) {
    Operand operand;
    operand.form = (LEADING_OFFSET(lines) | STRIDE_OFFSET(8)) + START(first);
    operand.advance = (WGMMA_TERMS / PIECE) * lines;
    return operand;
}

// [lines][BOX_TERMS], with each line's pieces permuted as copy_box leaves them.
INLINE Operand as_box(int first) {
    Operand operand;
    operand.form = LEADING_OFFSET(1) | STRIDE_OFFSET(8 * BOX_PIECES) | SWIZZLE_128_BYTES;
    operand.form += START(first * BOX_PIECES);
    operand.advance = WGMMA_TERMS / PIECE;
    return operand;
}

INLINE uint in_box(int line, int piece) { return line * BOX_TERMS + (piece ^ (line % 8)) * PIECE; }

// Stores four matrices of 8 x 8 pairs of bytes, which lie in the lanes as mma's sums do,
// transposed. Each lane names the address of one row.
INLINE void store_transposed(uint address, const uint words[4]) {
    HOPPER("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};",
           "r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

INLINE uint in_both_halves(int x) { return pick_bytes(x, 0, 0x1010); }

// Four ints, each clamped, as bytes. Hopper clamps two halves of a word at once.
INLINE uint bounded_bytes(int4 x, int low, int high) {
    uint word;
    __asm__(HOPPER_ONLY "{ .reg .b32 a, b; "
            "cvt.pack.sat.s16.s32 a, %2, %1; cvt.pack.sat.s16.s32 b, %4, %3; "
            "max.s16x2 a, a, %5; max.s16x2 b, b, %5; "
            "min.s16x2 a, a, %6; min.s16x2 b, b, %6; "
            "prmt.b32 %0, a, b, 0x6420; }\n"
            : "=r"(word)
            : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w),
              "r"(in_both_halves(low)), "r"(in_both_halves(high)));
    return word;
}

// A barrier among the warps of a team. Barrier 0 is the whole group's.
INLINE void sync_team(int team) { HOPPER("bar.sync %0, %1;", "r"(team + 1), "n"(TEAM_SIZE)); }

#define SHOW_COPIES_TO_WGMMA() HOPPER_PLAIN("fence.proxy.async.shared::cta;")
#define WGMMA_FENCE() HOPPER_PLAIN("wgmma.fence.sync.aligned;")
#define END_WGMMA_GROUP() HOPPER_PLAIN("wgmma.commit_group.sync.aligned;")
#define AWAIT_WGMMA_GROUPS(pending) HOPPER("wgmma.wait_group.sync.aligned %0;", "n"(pending))

#define SUMS_4(s) "+r"((s)[0]), "+r"((s)[1]), "+r"((s)[2]), "+r"((s)[3])
#define SUMS_16(s) SUMS_4(s), SUMS_4(s + 4), SUMS_4(s + 8), SUMS_4(s + 12)
#define SUMS_32(s) SUMS_16(s), SUMS_16(s + 16)
#define SUMS_64(s) SUMS_32(s), SUMS_32(s + 32)
#define FIRST_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NEXT_32 \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define LAST_64 \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// Four warps start sums (64 x width) = a (64 x 32) times b (32 x width), or += if `adds`. The width
// is 64, 128 or 256. Each warp holds 16 rows, as width / 8 results of mma.
#define WGMMA(width, sums, a, b, adds, ...)                                 \
    __asm__ volatile(HOPPER_ONLY "{ .reg .pred p; setp.ne.u32 p, " adds ", 0; " \
                     "wgmma.mma_async.sync.aligned.m64n" #width "k32" TYPES \
                     " {" sums "}, " a ", " b ", p; }\n" : __VA_ARGS__)

INLINE void wgmma(const int width, uint *sums, ulong a, ulong b, int adds) {
    if (width == 64) {
        WGMMA(64, FIRST_32, "%32", "%33", "%34", SUMS_32(sums) : "l"(a), "l"(b), "r"(adds));
    } else if (width == 128) {
        WGMMA(128, FIRST_32 ", " NEXT_32, "%64", "%65", "%66",
              SUMS_64(sums) : "l"(a), "l"(b), "r"(adds));
    } else {
        WGMMA(256, FIRST_32 ", " NEXT_32 ", " LAST_64, "%128", "%129", "%130",
              SUMS_64(sums), SUMS_64(sums + 64) : "l"(a), "l"(b), "r"(adds));
    }
}
