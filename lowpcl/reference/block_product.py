"""The product with weights in blocks. presets/block_rules.py has its arithmetic."""

from lowpcl.core.block_arrays import BlockQArray
from lowpcl.core.checks import Array, Tensor, on_host
from lowpcl.presets import Like
from lowpcl.presets.block_rules import check_block_product


def fully_connected(
    x: Tensor,
    w: BlockQArray,
    bias: Tensor = None,
    *,
    to: object,
    activation: str | None = None,
    like: Like | None = None,
) -> Array:
    """float32 x [..., K] times w [N, K] in blocks, plus bias [N]. `like` is "ggml" unless given."""
    step, x, bias = check_block_product(x, w, bias, to, activation, like)
    return step.compute(on_host("x", x), None if bias is None else on_host("bias", bias))
