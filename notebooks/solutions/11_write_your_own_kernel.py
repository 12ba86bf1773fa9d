"""Solutions to the exercises of 11_write_your_own_kernel.ipynb."""

my_gemv = """
__kernel void gemv(__global int *y, __global const char *x, __global const char *w, int width,
                   int zero_point) {
    int row = get_global_id(0), sum = 0, w_sum = 0;
    for (int k = 0; k < width; k++) {
        sum += x[row * width + k] * w[k];
        w_sum += w[k];
    }
    y[row] = sum - zero_point * w_sum;
}
"""


my_stage = """
__kernel void stage(__global char *y, __global const int *acc, int multiplier, int shift) {
    int i = get_global_id(0);
    y[i] = convert_char_sat(((long)acc[i] * multiplier + (1L << (30 + shift))) >> (31 + shift));
}
"""
