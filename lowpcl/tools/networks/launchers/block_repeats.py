"""Repeating a product with weights in blocks, as a language model does for each token.

Planning it takes the host longer than a GPU takes for a row. So each kind of call is recorded.
"""

from collections.abc import Hashable
from weakref import WeakKeyDictionary

import numpy as np

from lowpcl.core.block_arrays import BlockQArray
from lowpcl.core.checks import FLOAT32, Tensor, on_device
from lowpcl.core.recent import Contents, Recent
from lowpcl.opencl import block_product
from lowpcl.opencl.runtime.calls import find_queue
from lowpcl.opencl.runtime.recorder import Recorder
from lowpcl.opencl.runtime.replay import REPLAYS_KEPT, Replay, form_of
from lowpcl.presets import Like
from lowpcl.presets.block_rules import check_block_product

_replays: WeakKeyDictionary[BlockQArray, Recent[Replay]] = WeakKeyDictionary()


def _forms(x: Tensor, bias: Tensor) -> Hashable:
    """What the operands of two calls must share. None if no replay can take them."""
    if (form := form_of(x)) is None or x.dtype != FLOAT32:
        return None
    if bias is None or type(bias) is np.ndarray:
        return form, Contents.of(bias)  # a bias on the host is part of the replay
    return (form, form_of(bias)) if on_device(bias) else None


def fully_connected(
    x: Tensor,
    w: BlockQArray,
    bias: Tensor,
    *,
    to: object,
    activation: str | None,
    like: Like | None,
) -> Tensor:
    if (forms := _forms(x, bias)) is None or not w.values.size:
        return block_product.fully_connected(x, w, bias, to=to, activation=activation, like=like)
    queue = find_queue([x, w, w.values, bias])
    key, given = (forms, to, activation, like, queue), [x, bias] if on_device(bias) else [x]
    try:
        replay = _replays[w][key]
    except (KeyError, TypeError):  # the second for a setting such as a list, which the checks name
        step, _, bias = check_block_product(x, w, bias, to, activation, like)
        with Recorder(queue) as call:
            rows, y = call.input("x", x), call.empty(step.result_shape(x), FLOAT32, "the result")
            if on_device(bias):
                bias = call.input("bias", bias)
            block_product.launch_block_product(step, call, y, rows, bias)
            replay = _replays.setdefault(w, Recent(REPLAYS_KEPT)).put(key, call.finish([y]))
    return replay(given)[0]
