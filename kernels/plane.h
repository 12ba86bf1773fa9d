// y = table[a][b] for bytes, where the table is nearly a rounded plane, as that of any addition is.
// Computing the plane takes a tenth of the time of looking up:
//
//   height = (a ^ a_flip) * a_slope + (b ^ b_flip) * b_slope + level      with `bits` of fraction
//   y = clamp(floor(height), low, high)
//
// The host has tried all 65,536 pairs. None overflows, and the plane is wrong only where its
// fraction is below `doubt`. There the table decides, so the bytes are those of any runtime.

typedef struct {
    int a_flip, b_flip, a_slope, b_slope, level, bits, low, high, doubt;
} Plane;

// A convolution may add a residual: its own byte is a, and b lies where its result is to lie.
typedef struct {
    __global const uchar *b, *table;
    Plane plane;
} Residual;
#define RESIDUAL_PARAMETERS \
    __global const uchar *residuals, __global const uchar *table, Plane plane
#define RESIDUAL_ARGUMENTS residuals, table, plane
