"""Figures and widgets, and what else the course needs.

Each figure is a plain function from data to a matplotlib figure, which a notebook shows and
`.savefig` saves. `explore` turns any of them into a widget.
"""

from ..diagnose.diff_plot import plot_diff
from .arithmetic import channels, fixed_point_bits, quantization, stage_curves
from .charts import bars, curves, matrices, prediction
from .diff import mismatches
from .digits import train_digits
from .exercises import check_answer, check_exercise, check_function
from .inspector import inspect
from .magic import load_ipython_extension as load_ipython_extension
from .memory import accesses, packing
from .parameters import check_parameters, has_device
from .speed import rates, recorded_benchmarks, roofline, scaling, time_calls
from .widgets import explore
from .workbench import check_kernel

__all__ = [
    "accesses",
    "bars",
    "channels",
    "check_answer",
    "check_exercise",
    "check_function",
    "check_kernel",
    "check_parameters",
    "curves",
    "explore",
    "fixed_point_bits",
    "has_device",
    "inspect",
    "matrices",
    "mismatches",
    "packing",
    "plot_diff",
    "prediction",
    "quantization",
    "rates",
    "recorded_benchmarks",
    "roofline",
    "scaling",
    "stage_curves",
    "time_calls",
    "train_digits",
]
