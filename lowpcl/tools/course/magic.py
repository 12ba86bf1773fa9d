"""The cell magic for typing kernels, which `%load_ext lowpcl.viz` loads."""

from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from .kernel_report import KernelReport
from .workbench import Misfit


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext lowpcl.viz` calls."""

    @no_var_expand
    def kernel(line: str, cell: str) -> Any:
        """Keep this cell's OpenCL C in a variable, and then show a Python expression, if given.

        %%kernel source
        %%kernel source: viz.check_kernel(source, 4, x, expected=2 * x)
        """
        name, _, expression = (part.strip() for part in line.partition(":"))
        if not name.isidentifier():
            raise UsageError(f"%%kernel is followed by {line!r}; write a name, or name: expression")
        shell.user_ns[name] = "\n" + cell  # so that a report's line numbers are the cell's
        try:
            return shell.ev(expression) if expression else None
        except Misfit as misfit:
            return KernelReport(name, 1, str(misfit))

    shell.register_magic_function(kernel, "cell")
