// Several layers of a network in one launch. PoCL's threads sleep between launches, and waking
// them takes longer than many a layer. Here they stay awake, and meet at a counter after each.
//
// A link holds the arguments that the layer's own launch would get. Its work-items are cut into a
// share for each worker. A worker does its own share first, as the last layer left that part of
// the image in its cache, and then whatever is left of the others. So it only ever waits for work
// that a running thread has taken, however many of the workers the driver runs at once.
//
// The options of `chain` are those of convolution.h.

#ifdef CHAIN
#include "cpu/convolution.h"
#include "plane.h"

enum Kind { CONV2D_LINK, DEPTHWISE_CONV2D_LINK, LOOK_UP_PLANE_LINK };
#define LINK_BYTES 512

typedef struct {
    long kind, items;
    union {
        Convolution convolution;
        PlaneLookup lookup;
        uchar room[LINK_BYTES - 16];
    };
} Link;
_Static_assert(sizeof(Link) == LINK_BYTES, "a link must fit the room that the host gives it");

typedef struct {
    long value, rest_of_its_cache_line[7];
} Counter;

INLINE long read_counter(__global Counter *c) { return __atomic_load_n(&c->value, __ATOMIC_ACQUIRE); }
INLINE long count_up(__global Counter *c, long n) { return __atomic_fetch_add(&c->value, n, __ATOMIC_ACQ_REL); }

// On a busy machine the thread that is waited for may need this very core.
INLINE void wait_until(__global Counter *c, long value) {
    for (long spins = 1; read_counter(c) < value; spins++) {
        long sched_yield = 24;  // Linux's number for it
        if (spins % 4096) __asm__ volatile("pause");
        else __asm__ volatile("syscall" : "+a"(sched_yield) : : "rcx", "r11", "memory");
    }
}

INLINE void work_on(__global const Link *link, long item) {
    if (link->kind == LOOK_UP_PLANE_LINK) {
        const PlaneLookup job = link->lookup;
        return look_up_piece(&job, item);
    }
    const Convolution job = link->convolution;
    if (link->kind == CONV2D_LINK) conv2d_box(&job, item);
    else depthwise_conv2d_box(&job, item);
}

// For each link, `counters` has the items taken of each share, and then all those done. One more
// counts the workers that have left. All are 0 before the launch, and after it.
KERNEL chain(__global const Link *links, long length, __global Counter *counters) {
    const long workers = get_global_size(0), last = length * (workers + 1);
    for (long i = 0; i < length; i++) {
        __global Counter *const taken = counters + i * (workers + 1), *const done = taken + workers;
        const long items = links[i].items;
        for (long turn = 0; turn < workers && read_counter(done) < items; turn++) {
            const long share = (get_global_id(0) + turn) % workers, first = items * share / workers;
            const long size = items * (share + 1) / workers - first;
            long finished = 0;
            for (long next; read_counter(taken + share) < size && (next = count_up(taken + share, 1)) < size; finished++)
                work_on(links + i, first + next);
            if (finished) count_up(done, finished);
        }
        wait_until(done, items);
    }
    if (count_up(counters + last, 1) == workers - 1)
        for (long i = 0; i <= last; i++) counters[i].value = 0;
}
#endif

// Links hold addresses, which only a kernel can tell. PoCL never moves a buffer on a CPU.
#ifdef NOTE_ADDRESS
__kernel void note_address(__global ulong *addresses, long at, __global const uchar *buffer) {
    addresses[at] = (ulong)buffer;
}
#endif
