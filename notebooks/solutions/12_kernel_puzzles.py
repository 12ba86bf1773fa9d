"""Solutions to 12_kernel_puzzles.ipynb. Each string is the body of a %%kernel cell."""

relu = """
__kernel void relu(__global char *y, __global const char *x) {
    int i = get_global_id(0);
    y[i] = x[i] > 0 ? x[i] : 0;
}
"""

add = """
__kernel void add(__global char *y, __global const char *a, __global const char *b) {
    int i = get_global_id(0);
    y[i] = clamp(a[i] + b[i], -128, 127);
}
"""

recentre = """
__kernel void recentre(__global short *y, __global const uchar *x, int n, int zero_point) {
    int i = get_global_id(0);
    if (i < n) y[i] = x[i] - zero_point;
}
"""

add_bias = """
__kernel void add_bias(__global int *y, __global const int *acc, __global const int *bias,
                       int rows, int columns) {
    int column = get_global_id(0), row = get_global_id(1);
    if (row < rows && column < columns)
        y[row * columns + column] = acc[row * columns + column] + bias[column];
}
"""

look_up = """
__kernel void look_up(__global char *y, __global const char *x, __global const char *table) {
    int i = get_global_id(0);
    y[i] = table[x[i] + 8];
}
"""

max_pool = """
__kernel void max_pool(__global char *y, __global const char *x, int n) {
    int i = get_global_id(0);
    char left = x[max(i - 1, 0)], right = x[min(i + 1, n - 1)];
    y[i] = max(x[i], max(left, right));
}
"""

magnitudes = """
__kernel void magnitudes(__global uchar *y, __global const char *x, int n) {
    int start = 4 * get_global_id(0);
    if (start + 4 <= n)
        vstore4(abs(vload4(0, x + start)), 0, y + start);
    else
        for (int i = start; i < n; i++) y[i] = abs(x[i]);
}
"""

requantize = """
__kernel void requantize(__global char *y, __global const int *acc,
                         int multiplier, int shift, int zero_point) {
    int i = get_global_id(0);
    long high = ((long)acc[i] * multiplier + (1L << 30)) >> 31;
    long size = (abs(high) + ((1L << shift) >> 1)) >> shift;
    y[i] = convert_char_sat((high < 0 ? -size : size) + zero_point);
}
"""

row_sums = """
__kernel void row_sums(__global int *y, __global const char *x, int width) {
    __local int part[8];
    int row = get_group_id(0), me = get_local_id(0), sum = 0;
    for (int k = me; k < width; k += 8) sum += x[row * width + k];
    part[me] = sum;
    for (int step = 4; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < step) part[me] += part[me + step];
    }
    if (me == 0) y[row] = part[0];
}
"""

dot4 = """
__kernel void dot4(__global int *y, __global const uint *a, __global const uint *b,
                   __global const int *acc) {
    int i = get_global_id(0);
    int4 terms = convert_int4(as_uchar4(a[i])) * convert_int4(as_char4(b[i]));
    y[i] = acc[i] + terms.s0 + terms.s1 + terms.s2 + terms.s3;
}
"""

product = """
__kernel void product(__global int *y, __global const char *a, __global const char *b,
                      int m, int n, int k, int zero_point) {
    int column = get_global_id(0), row = get_global_id(1), sum = 0;
    if (row >= m || column >= n) return;
    for (int i = 0; i < k; i++) sum += (a[row * k + i] - zero_point) * b[i * n + column];
    y[row * n + column] = sum;
}
"""

tiled = """
__kernel void tiled(__global char *y, __global const char *a, __global const char *b,
                    __global const int *bias, int m, int n, int k, int multiplier, int shift) {
    __local char a_tile[4][4], b_tile[4][4];
    int column = get_global_id(0), row = get_global_id(1);
    int c = get_local_id(0), r = get_local_id(1), sum = 0;
    for (int start = 0; start < k; start += 4) {
        a_tile[r][c] = row < m && start + c < k ? a[row * k + start + c] : 0;
        b_tile[r][c] = column < n && start + r < k ? b[(start + r) * n + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);  // the tiles are whole
        for (int i = 0; i < 4; i++) sum += a_tile[r][i] * b_tile[i][c];
        barrier(CLK_LOCAL_MEM_FENCE);  // and nobody needs them any more
    }
    if (row >= m || column >= n) return;
    long scaled = (long)(sum + bias[column]) * multiplier + (1L << (30 + shift));
    y[row * n + column] = convert_char_sat(scaled >> (31 + shift));
}
"""
