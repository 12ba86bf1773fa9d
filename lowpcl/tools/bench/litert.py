"""LiteRT's back ends, as peers."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from lowpcl.core.checks import Array
from lowpcl.opencl.runtime.devices import default_queue
from lowpcl.opencl.runtime.targets import target_of
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.tflite.write import to_bytes

RESOLVERS = {
    "litert-reference": "BUILTIN_REF",
    "litert-optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "BUILTIN",
}


@contextlib.contextmanager
def _without_greeting() -> Iterator[None]:
    """LiteRT announces XNNPACK on stderr, and has no setting to stop that."""
    with open(os.devnull, "w") as nowhere, open(os.dup(2), "w") as usual:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(usual.fileno(), 2)


def litert(model: Model, x: Array, like: str) -> Callable[[Array], Any]:
    """A call that runs the model on inputs shaped as x, with a CPU device's number of threads."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    features = target_of(default_queue()).features
    interpreter = Interpreter(
        model_content=to_bytes(model),  # unlike some files, this lets RESHAPE take a batch
        experimental_op_resolver_type=getattr(OpResolverType, RESOLVERS[like]),
        num_threads=os.cpu_count() if features.gpu else features.compute_units,
    )
    interpreter.resize_tensor_input(model.inputs[0], x.shape)
    with _without_greeting():
        interpreter.allocate_tensors()

    def run(x: Array) -> Any:
        interpreter.set_tensor(model.inputs[0], x)
        interpreter.invoke()
        return interpreter.get_tensor(model.outputs[0])

    return run
