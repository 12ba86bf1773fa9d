// Several launches as one, for PoCL on x86 Linux. Waking PoCL's threads takes longer than many a
// product or layer. In a chain the workers stay awake, and meet at a counter after each launch.
//
// PoCL compiles each kernel to a function that runs one work-group. A link holds that function
// and its arguments, so any kernel without local memory can be a link.
//
// A link's groups are cut into a share for each worker. A worker does its own share first, as the
// last link left that part of the image in its cache, and then whatever is left of the others. So
// it only ever waits for work that a running thread has taken, however few of the workers come.
//
//   VECTOR_SIZE  1
#include "vectors.h"

#ifdef CHAIN
#define LINGER (1 << 20)  // cycles for which a helper spins before it sleeps: about 0.4 ms
#define SPINS_A_YIELD 1024
#define EXACT_FLOATS 0x1F80  // for MXCSR: round to nearest, keep denormals, trap nothing
#define CORE_WORDS 16        // longs in Linux's set of cores
enum { SCHED_YIELD = 24, FUTEX = 202, SET_AFFINITY = 203, GET_AFFINITY = 204, GET_CPU = 309 };
enum { FUTEX_WAIT = 128, FUTEX_WAKE = 129 };
enum { IDLE, CALLED, ASLEEP, DISMISSED };  // a seat's state. Threads end with the process.

typedef struct {
    long value, rest_of_two_cache_lines[15];
} Word;

typedef struct {
    long function, arguments, groups;
    long context[16];  // PoCL's struct pocl_context
} Link;

// For each link, `counters` has the groups taken of each share, and then all those done. They
// only ever rise, by the same amount in each round, so nothing has to clear them.
typedef struct {
    __global const Link *links;
    __global Word *counters;
    long length, workers;
    Word rounds, departures;
} Chain;

typedef struct {
    Word state, callers_core;
} Seat;

// The calling thread is worker 0, and each helper is a thread that never leaves this kernel.
typedef struct {
    Word chain;   // its address while helpers may join it, and otherwise 0
    Word inside;  // the helpers that may be reading it
    Seat seats[];
} Crew;

INLINE long get(__global Word *w) { return __atomic_load_n(&w->value, __ATOMIC_SEQ_CST); }

INLINE long swap(__global Word *w, long value) {
    return __atomic_exchange_n(&w->value, value, __ATOMIC_SEQ_CST);
}

INLINE long count_up(__global Word *w, long n) {
    return __atomic_add_fetch(&w->value, n, __ATOMIC_SEQ_CST);
}

INLINE bool change(__global Word *w, long from, long to) {
    const int order = __ATOMIC_SEQ_CST;
    return __atomic_compare_exchange_n(&w->value, &from, to, false, order, order);
}

INLINE void system_call(long number, long first, long second, long third) {
    __asm__ volatile("xor %%r10d, %%r10d; syscall"  // r10 is a futex's time limit
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r10", "r11", "memory");
}

INLINE long own_core(void) {
    uint core = 0;
    system_call(GET_CPU, (long)&core, 0, 0);
    return core;
}

INLINE ulong cycles(void) {
    uint low, high;
    __asm__ volatile("rdtsc" : "=a"(low), "=d"(high));
    return ((ulong)high << 32) | low;
}

// Returns the mode that it replaces.
INLINE uint set_float_mode(uint mode) {
    uint before;
    __asm__ volatile("stmxcsr %0; ldmxcsr %1" : "=m"(before) : "m"(mode) : "memory");
    return before;
}

// On a busy machine the thread that is waited for may need this very core.
INLINE void spin(long spins) {
    if (spins % SPINS_A_YIELD) __asm__ volatile("pause");
    else system_call(SCHED_YIELD, 0, 0, 0);
}

// function(arguments, context, group, 0, 0). OpenCL C has no pointers to functions.
INLINE void run_group(__global const Link *link, long group) {
    long function = link->function, arguments = link->arguments, context = (long)link->context;
    __asm__ volatile(
        "mov %%rsp, %%r12; sub $128, %%rsp; and $-16, %%rsp;"  // past the red zone, and aligned
        "xor %%ecx, %%ecx; xor %%r8d, %%r8d; call *%%rax; mov %%r12, %%rsp"
        : "+a"(function), "+D"(arguments), "+S"(context), "+d"(group)
        :
        : "rcx", "r8", "r9", "r10", "r11", "r12", "cc", "memory",  // and all vector registers:
          "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
          "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "xmm16", "xmm17", "xmm18",
          "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26", "xmm27",
          "xmm28", "xmm29", "xmm30", "xmm31");
}

// Runs what is left of the groups from `first` to `end`. Returns how many those were.
INLINE long run_share(__global const Link *link, long first, long end, __global Word *taken,
                      long rounds) {
    const long size = end - first, earlier = rounds * size;
    long finished = 0;
    for (long next = get(taken); next < earlier + size; next = get(taken))
        if (change(taken, next, next + 1)) {
            run_group(link, first + next - earlier);
            finished++;
        }
    return finished;
}

INLINE void work(__global Chain *chain, long worker) {
    const long workers = chain->workers, rounds = get(&chain->rounds);
    const uint callers_mode = set_float_mode(EXACT_FLOATS);
    for (long i = 0; i < chain->length; i++) {
        __global const Link *const link = chain->links + i;
        __global Word *const taken = chain->counters + i * (workers + 1);
        __global Word *const done = taken + workers;
        const long all = (rounds + 1) * link->groups;
        for (long turn = 0; turn < workers && get(done) < all; turn++) {
            const long share = (worker + turn) % workers;
            const long first = cdiv(link->groups * share, workers);
            const long end = cdiv(link->groups * (share + 1), workers);
            const long finished = run_share(link, first, end, taken + share, rounds);
            if (finished) count_up(done, finished);
        }
        for (long spins = 1; get(done) < all; spins++) spin(spins);
    }
    set_float_mode(callers_mode);
}

// Each worker calls two more, since waking a thread costs microseconds.
INLINE void call_helpers(__global Crew *crew, __global Chain *chain, long worker) {
    const long first = 2 * worker + 1;
    for (long helper = first; helper < first + 2 && helper < chain->workers; helper++) {
        __global Seat *const seat = crew->seats + helper;
        swap(&seat->callers_core, own_core());
        if (swap(&seat->state, CALLED) == ASLEEP) {
            system_call(FUTEX, (long)&seat->state, FUTEX_WAKE, 1);
        }
    }
}

// Returns only when no helper can touch the chain, whose memory may then be freed.
INLINE void lead(__global Crew *crew, __global Chain *chain) {
    swap(&crew->chain, (long)chain);
    call_helpers(crew, chain, 0);
    work(chain, 0);
    swap(&crew->chain, 0);
    for (long spins = 1; get(&crew->inside); spins++) spin(spins);
    count_up(&chain->rounds, 1);
}

// Linux often puts a thread on its caller's core, and a chain is over before it moves them apart.
INLINE void leave_core(long core, const ulong *allowed) {
    ulong others[CORE_WORDS];
    for (int i = 0; i < CORE_WORDS; i++) others[i] = allowed[i];
    others[(core / 64) % CORE_WORDS] &= ~(1UL << (core % 64));
    system_call(SET_AFFINITY, 0, sizeof others, (long)others);
}

INLINE void wait_for_a_call(__global Seat *seat, const ulong *allowed_cores) {
    __global Word *const state = &seat->state;
    const ulong start = cycles();
    for (long spins = 1; get(state) == IDLE; spins++) {
        spin(spins);
        if (cycles() - start > LINGER) change(state, IDLE, ASLEEP);
    }
    while (get(state) == ASLEEP) system_call(FUTEX, (long)state, FUTEX_WAIT, ASLEEP);
    const long core = own_core();
    if (core == get(&seat->callers_core)) leave_core(core, allowed_cores);
}

INLINE void help(__global Crew *crew, long worker) {
    __global Seat *const seat = crew->seats + worker;
    ulong allowed_cores[CORE_WORDS] = {0};
    system_call(GET_AFFINITY, 0, sizeof allowed_cores, (long)allowed_cores);
    while (swap(&seat->state, IDLE) != DISMISSED) {
        count_up(&crew->inside, 1);
        __global Chain *const chain = (__global Chain *)get(&crew->chain);
        if (chain && worker < chain->workers) {
            call_helpers(crew, chain, worker);
            work(chain, worker);
        }
        count_up(&crew->inside, -1);
        wait_for_a_call(seat, allowed_cores);
    }
}

// The arguments are addresses. With no crew, the work-items of this launch are the workers.
KERNEL chain(long chain_address, long crew_address) {
    __global Chain *const chain = (__global Chain *)chain_address;
    __global Crew *const crew = (__global Crew *)crew_address;
    const long worker = get_global_id(0);
    if (!crew) {
        work(chain, worker);
        if (count_up(&chain->departures, 1) % chain->workers == 0) count_up(&chain->rounds, 1);
    } else if (worker == 0) {
        lead(crew, chain);
    } else {
        help(crew, worker);
    }
}
#endif

// Links hold addresses, which only a kernel can tell. PoCL never moves a buffer on a CPU.
// This is the self-check's link too: doubling shows each group that ran twice, or never.
#ifdef ADD_ADDRESS
KERNEL add_address(__global long *values, long first, __global const uchar *buffer) {
    __global long *const value = values + first + get_global_id(0);
    *value = 2 * *value + (long)buffer;
}
#endif
