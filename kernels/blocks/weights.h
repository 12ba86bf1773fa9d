// How weights in blocks are stored. blocks.h has their layout.
//
//   BITS         4 or 8
//   HALF_SCALES  1 if the scales are float16, and 0 if they are float32
//   ZERO_POINTS  1 if each block has a zero point, to add to the `offset` that all share; or 0
#include "blocks.h"

#if BITS != 4 && BITS != 8 || !defined(HALF_SCALES) || !defined(ZERO_POINTS)
#error "build with -DBITS=<4 or 8>, -DHALF_SCALES=<0 or 1> and -DZERO_POINTS=<0 or 1>"
#endif

#define WORDS_A_BLOCK (BLOCK * BITS / 32)
#define NIBBLES 0x0F0F0F0Fu

#if HALF_SCALES
typedef half Scale;
#define READ_SCALE(p) vload_half(0, p)
#else
typedef float Scale;
#define READ_SCALE(p) (*(p))
#endif
