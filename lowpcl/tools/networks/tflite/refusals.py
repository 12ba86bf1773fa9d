"""Why a layer of a .tflite file cannot run, in words that name the true cause."""

from lowpcl.tools.networks.graph import Model

# What compilers for NPUs call the one operator that they leave in place of a network.
_COMPILED = ("edgetpu-custom-op", "ethos-u", "neutron", "dispatch_op", "vsi-npu")
_CUSTOM = "it is a custom operator"
_UNKNOWN = "lowpcl does not have this operator"
_REMEDY = "lowpcl.define_operator can add"


def why_unknown(opcode: str) -> str:
    if not opcode.startswith("CUSTOM"):
        return _UNKNOWN
    if any(name in opcode.lower() for name in _COMPILED):
        return "it was compiled for an NPU; use the file that went into that compiler"
    return f"{_CUSTOM}, which {_REMEDY}"


def refusal(model: Model) -> str:
    """A missing operator comes first, since it is often why the layers around it fail."""
    layers = model.unsupported
    missing = sorted({a.opcode for a in layers if a.problem.startswith((_UNKNOWN, _CUSTOM))})
    if missing:
        cause = f"it has unsupported operators: {', '.join(missing)}"
        if any(opcode.startswith("CUSTOM") for opcode in missing):
            cause += f". {_REMEDY} a custom operator"
    else:
        cause = f"layer {model.layers.index(layers[0])}, {layers[0].opcode}: {layers[0].problem}"
    return f"{cause}. Pass strict=False to open it all the same"
