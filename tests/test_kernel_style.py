"""No formatter knows the kernels' macros, so this holds them to the Python's width."""

from pathlib import Path

KERNELS = Path(__file__).parents[1] / "kernels"


def test_no_line_of_a_kernel_is_wider_than_100_columns():
    files = [*KERNELS.rglob("*.cl"), *KERNELS.rglob("*.h")]
    assert KERNELS / "products" / "native.cl" in files
    too_wide = [
        f"{path.relative_to(KERNELS)}:{number}"
        for path in files
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
        if len(line) > 100
    ]
    assert too_wide == []
