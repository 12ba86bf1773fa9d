"""Work that no kernel does, between two launches."""

from collections.abc import Callable

from lowpcl.core.checks import Array, Tensor
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.views import View
from lowpcl.tools.networks.operators.base import several


def in_numpy(
    compute: Callable[..., Array | tuple[Array, ...]],
    call: Call,
    out: View | tuple[View, ...],
    *operands: Tensor,
) -> None:
    outs = several(out)

    def work(call: Call, *views: View) -> None:
        results = several(compute(*map(call.download, views[len(outs) :])))
        for view, values in zip(views, results, strict=False):
            call.write(view, values)

    call.on_host(work, *outs, *(call.read("an operand", x) for x in operands))
