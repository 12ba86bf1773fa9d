"""Answers that students give in 12_kernel_puzzles.ipynb."""

from functools import partial

import kernel_answers

from lowpcl.tools.course.oclgrind import has_oclgrind

body, edits = partial(kernel_answers.rewritten, "12"), partial(kernel_answers.edited, "12")
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
HIGH = "((long)acc[i] * multiplier + (1L << 30)) >> 31"

OTHER_BODIES = {
    "relu": "y[i] = max(x[i], (char)0);",
    "add": "y[i] = add_sat(a[i], b[i]);",
    "recentre": "if (i >= n) return; short wide = x[i]; y[i] = wide - zero_point;",
    "add_bias": """int at = get_global_id(1) * get_global_size(0) + i;
        if (at < rows * columns) y[at] = acc[at] + bias[at % columns];""",
    "look_up": "table += 8; y[i] = table[x[i]];",
    "max_pool": """int best = -128;
        for (int j = i - 1; j <= i + 1; j++) if (j >= 0 && j < n && x[j] > best) best = x[j];
        y[i] = best;""",
    "magnitudes": """char in[4] = {0}; uchar out[4]; int count = min(4, n - 4 * i);
        for (int j = 0; j < count; j++) in[j] = x[4 * i + j];
        vstore4(abs(vload4(0, in)), 0, out);
        for (int j = 0; j < count; j++) y[4 * i + j] = out[j];""",
    "requantize": """int high = ((long)acc[i] * multiplier + 0x40000000) >> 31;
        int mask = (1 << shift) - 1, up = (high & mask) > (mask >> 1) + (high < 0);
        y[i] = clamp((long)(high >> shift) + up + zero_point, -128L, 127L);""",
    "row_sums": f"""__local int total; if (i % 8 == 0) total = 0; {BARRIER}
        for (int k = i % 8; k < width; k += 8) atomic_add(&total, x[i / 8 * width + k]);
        {BARRIER} if (i % 8 == 7) y[i / 8] = total;""",
    "dot4": """int sum = acc[i];
        for (int s = 0; s < 32; s += 8) sum += (uchar)(a[i] >> s) * (char)(b[i] >> s);
        y[i] = sum;""",
    "product": """int row = get_global_id(1), raw = 0, b_sum = 0;
        if (row < m && i < n) {
            for (int j = 0; j < k; j++) raw += a[row * k + j] * b[j * n + i], b_sum += b[j * n + i];
            y[row * n + i] = raw - zero_point * b_sum;
        }""",
    "tiled": f"""local char rows[16], columns[16];
        int row = get_global_id(1), c = i % 4, r = row % 4, sum = bias[min(i, n - 1)];
        for (int t = 0; t < k; t += 4) {{
            {BARRIER}
            rows[4 * r + c] = a[min(row, m - 1) * k + min(t + c, k - 1)];
            columns[4 * c + r] = t + r < k ? b[(t + r) * n + min(i, n - 1)] : 0;
            {BARRIER}
            int4 p = convert_int4(vload4(r, rows)) * convert_int4(vload4(c, columns));
            int2 halves = p.lo + p.hi;
            sum += halves.x + halves.y;
        }}
        long twice = (long)sum * multiplier >> (30 + shift);
        if (row < m && i < n) y[row * n + i] = convert_char_sat((twice + 1) >> 1);""",
}
RIGHT = {name: [body(name, text)] for name, text in OTHER_BODIES.items()}

MISTAKES = {
    "relu": [
        ("y[i] = x[i] > 0 ? x[i] : 0", "if (x[i] > 0) y[i] = x[i]"),
        (": 0", ": -x[i]"),
        ("_global_id", "_global_size"),
    ],
    "add": [("clamp(a[i] + b[i], -128, 127)", "a[i] + b[i]"), ("-128", "-127"), ("127)", "128)")],
    "recentre": [
        ("if (i < n) ", ""),
        ("i < n", "i <= n"),
        ("x[i] - zero_point", "(char)(x[i] - zero_point)"),
    ],
    "add_bias": [
        ("row < rows && ", ""),
        ("row * columns", "row * rows"),
        ("bias[column]", "bias[row]"),
        (
            "acc[row * columns + column] + bias[column]",
            "(short)(acc[row * columns + column] + bias[column])",
        ),
        ("+ bias[column]", "+ (float)bias[column]"),
    ],
    "look_up": [(" + 8", ""), ("x[i] + 8", "x[i] & 15"), ("+ 8", "+ 7")],
    "max_pool": [
        ("x[max(i - 1, 0)]", "i ? x[i - 1] : 0"),
        ("n - 1", "n"),
        ("max(left, right)", "right"),
    ],
    "magnitudes": [
        ("start + 4 <= n", "start < n"),
        ("i < n", "i < n - 1"),
        ("4 * get_global_id(0)", "min(4 * (int)get_global_id(0), n - 4)"),
    ],
    "requantize": [
        ("(long)", ""),
        ("((1L << shift) >> 1)", "(1L << (shift - 1))"),
        ("(high < 0 ? -size : size)", "((high + ((1L << shift) >> 1)) >> shift)"),
        ("size) + zero_point)", "size)) + zero_point"),
        ("(abs(high) + ((1L << shift) >> 1))", "(int)(abs(high) + ((1L << shift) >> 1))"),
        (HIGH, "floor((float)acc[i] * multiplier / 0x1p31f + 0.5f)"),
        (HIGH, "floor((double)acc[i] * multiplier / 0x1p31 + 0.5)"),
    ],
    "row_sums": [("step = 4", "step = 2"), ("int part", "short part"), ("k += 8", "k += width")],
    "dot4": [("as_uchar4", "as_char4"), ("as_char4", "as_uchar4"), ("acc[i] + ", "")],
    "product": [
        ("b[i * n + column]", "b[column * k + i]"),
        (" - zero_point", ""),
        (" || column >= n", ""),
        (", sum = 0;", "; float sum = 0;"),
    ],
    "tiled": [
        (" + (1L << (30 + shift))", ""),
        (" + bias[column]", ""),
        ("convert_char_sat", ""),
        (", sum = 0;", "; short sum = 0;"),
        ("(long)(sum + bias[column])", "(float)(sum + bias[column])"),
        ("(long)(sum + bias[column])", "(double)(sum + bias[column])"),
    ],
}
# On a device these may give the right bytes, and leave no trace.
SEEN_ONLY_BY_OCLGRIND = {
    "row_sums": [(BARRIER, ""), (BARRIER, f"if (me < step) {BARRIER}"), ("if (me == 0) ", "")],
    "max_pool": [("x[min(i + 1, n - 1)]", "x[i + 1]; if (i == n - 1) right = -128")],
    "tiled": [(f"{BARRIER}  // and", "//"), (f"{BARRIER}  // the", "//"), ("row < m && ", "")],
}
WRONG = {name: edits(name, *changes) for name, changes in MISTAKES.items()}
for name, changes in SEEN_ONLY_BY_OCLGRIND.items() if has_oclgrind() else ():
    WRONG[name] += edits(name, *changes)
WRONG["row_sums"].append(
    body(
        "row_sums",
        "if (i % 8) return; int s = 0; for (int k = 0; k < width; k++) s += x[i / 8 * width + k];"
        "y[i / 8] = s;  // no __local, no barrier()",
    )
)
