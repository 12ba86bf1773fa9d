"""Answers the pickled jobs of emulated.py. It needs only numpy and the runtime that it is given."""

import contextlib
import pickle
import sys
from unittest.mock import Mock


def micro(data, calls):
    """Only the first output."""
    # Older wheels import TensorFlow and more, for tools that are not used here.
    for name in ("tensorflow.python.platform", "tensorflow.python.util", "pkg_resources"):
        sys.modules[name] = Mock()
    sys.modules["tensorflow"] = sys.modules["tflite_micro.tensorflow.lite.micro.compression"] = (
        Mock()
    )
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 22)
    for inputs in calls:
        for position, x in enumerate(inputs):
            interpreter.set_input(x, position)
        interpreter.invoke()
        yield [interpreter.get_output(0).copy()]


def litert(data, calls, resolver):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=data, experimental_op_resolver_type=OpResolverType[resolver], num_threads=1
    )
    interpreter.allocate_tensors()
    for inputs in calls:
        for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], x)
        interpreter.invoke()
        yield [interpreter.get_tensor(out["index"]) for out in interpreter.get_output_details()]


def onnxruntime(data, calls):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options)
    names = [each.name for each in session.get_inputs()]
    for inputs in calls:
        yield session.run(None, dict(zip(names, inputs, strict=True)))


RUNTIMES = {
    "tflite-micro": micro,
    "litert-reference": lambda *job: litert(*job, "BUILTIN_REF"),
    "litert-optimized": lambda *job: litert(*job, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
    "xnnpack": lambda *job: litert(*job, "BUILTIN"),
    "onnxruntime": onnxruntime,
}


def answer(job):
    try:
        return list(RUNTIMES[sys.argv[1]](*job))
    except RuntimeError as refusal:
        return str(refusal)


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        answers = [answer(job) for job in pickle.load(sys.stdin.buffer)]
    pickle.dump(answers, sys.stdout.buffer)
