"""Example testbenches in C and Verilog, which recompute the exported layers with weights."""

import math
from collections.abc import Iterable
from importlib import resources
from string import Template

import numpy as np

from lowpcl.core.checks import INT8
from lowpcl.core.stages import bounds
from lowpcl.core.windows import check_window
from lowpcl.tools.diagnose.studied_layer import Subject


def _parameters(subject: Subject) -> dict[str, int] | None:
    """As both testbenches name and order them, and then HAS_BIAS. None if they cannot run it."""
    layer, (number, stored_as, _, _) = subject.weighted(), subject.planned
    if layer is None or any((stored_as.axes or {}).values()):
        return None
    step, stage, channels = layer.step, layer.step.stages.main, layer.shape[-1]
    is_plain = {layer.x.dtype, layer.w.dtype, layer.to.dtype} == {INT8} and layer.real_bias is None
    if not is_plain or np.any(step.w_zero_point) or step.stages.leftover:
        return None
    if stage.rounding not in ("double", "single"):
        return None
    window = step.window or check_window((1, 1), (1, 1), 1, 0)
    terms = layer.w.values.size // channels
    depth = layer.x.shape[-1] if step.window else terms
    by_names = {
        "NUMBER BATCH": (number, step.y.size // channels // math.prod(window.out)),
        "HEIGHT WIDTH DEPTH": (*window.image, depth),
        "OUT_HEIGHT OUT_WIDTH CHANNELS": (*window.out, channels),
        "KERNEL_HEIGHT KERNEL_WIDTH STRIDE_Y STRIDE_X": (*window.size, *window.stride),
        "DILATION_Y DILATION_X": window.dilation,
        "TOP LEFT": (window.padding[0][0], window.padding[1][0]),
        "GROUPS": (depth if step.depthwise else step.groups,),
        "CHANNEL_STEP TERM_STEP": (1, channels) if step.depthwise else (terms, 1),
        "INPUT_ZERO_POINT OUTPUT_ZERO_POINT": (step.x_zero_point, layer.to.zero_point),
        "MIN MAX": bounds(stage),
        "ROUNDS_ONCE HAS_BIAS": (stage.rounding == "single", layer.bias is not None),
    }
    pairs = (zip(names.split(), values, strict=True) for names, values in by_names.items())
    return {name: int(value) for group in pairs for name, value in group}


def _layers(subjects: Iterable[Subject]) -> list[dict[str, int]]:
    if layers := list(filter(None, map(_parameters, subjects))):
        return layers
    raise ValueError(
        "the testbenches run int8 dense layers and NHWC convolutions that round by 'double' or "
        "'single', as tflite-micro's do, and there is none; leave the testbench out"
    )


def _filled(name: str, **fields: object) -> bytes:
    template = resources.files("lowpcl.tools.diagnose.exporting").joinpath(name).read_text("ascii")
    return Template(template).safe_substitute(fields).encode()


def in_c(subjects: Iterable[Subject], header: str, prefix: str) -> bytes:
    if not header.isprintable() or set(header) & set('"\\'):
        raise ValueError(f"C cannot include a file named {header!r}; choose another name")
    layers, rows = _layers(subjects), []
    for layer in layers:
        *numbers, has_bias = layer.values()
        roles = ("input", "weights", "output", "multiplier", "shift", "bias")
        *arrays, bias = (f"{prefix}_layer{layer['NUMBER']}_{role}" for role in roles)
        lines = ", ".join(map(str, numbers)), ", ".join([*arrays, bias if has_bias else "0"])
        rows.append("    {" + ",\n     ".join(lines) + "},")
    sizes = ("BATCH", "OUT_HEIGHT", "OUT_WIDTH", "CHANNELS")
    largest = max(math.prod(layer[size] for size in sizes) for layer in layers)
    return _filled("testbench.c", header=header, largest=largest, layers="\n".join(rows))


def in_verilog(subjects: Iterable[Subject]) -> bytes:
    instances, checks = [], []
    for layer in _layers(subjects):
        values = ", ".join(f".{name}({value})" for name, value in layer.items())
        instances.append(f"  layer #({values}) layer{layer['NUMBER']} ();")
        checks.append(f"    layer{layer['NUMBER']}.check(wrong);")
    return _filled("testbench.v", layers="\n".join(instances), checks="\n".join(checks))
