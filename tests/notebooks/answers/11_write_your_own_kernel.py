"""Answers that students give in 11_write_your_own_kernel.ipynb."""

from functools import partial

import kernel_answers

body, edits = partial(kernel_answers.rewritten, "11"), partial(kernel_answers.edited, "11")
GEMV = "int s = 0; for (int k = 0; k < width; k++) s += {} * w[k]; y[i] = s;"
X = "x[i * width + k]"

QUICK = {"rows": 64, "columns": 67}
RIGHT = {
    "my_gemv": [body("my_gemv", GEMV.format(f"({X} - zero_point)"))],
    "my_stage": [
        body(
            "my_stage",
            "y[i] = clamp((((long)acc[i] * multiplier >> (30 + shift)) + 1) >> 1, -128L, 127L);",
        )
    ],
}
WRONG = {
    "my_gemv": [
        *(body("my_gemv", GEMV.format(x)) for x in (X, f"(char)({X} - zero_point)", f"({X} - 3)")),
        body("my_gemv", GEMV.replace("int s", "float s").format(f"({X} - zero_point)")),
        *edits("my_gemv", ("w_sum = 0", "w_sum"), (",\n                   int zero_point", "")),
    ],
    "my_stage": [
        body("my_stage", "y[i] = convert_char_sat((acc[i] + 2) >> 2);"),
        *edits(
            "my_stage",
            ("(1L << (30 + shift))", "0"),
            ("(long)", ""),
            ("convert_char_sat", ""),
            ("1L", "1"),
            ("((long)acc[i] * multiplier +", "((long)((float)acc[i] * multiplier) +"),
            ("((long)acc[i] * multiplier +", "((long)((double)acc[i] * multiplier) +"),
        ),
    ],
}
