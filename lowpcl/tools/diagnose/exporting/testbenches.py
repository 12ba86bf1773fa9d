"""Example testbenches in C and Verilog, which recompute the exported layers with weights."""

import math
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

import numpy as np

from lowpcl.core.checks import INT8
from lowpcl.core.stages import bounds
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.diagnose.weighted_terms import Weighted
from lowpcl.tools.networks.operators.windows import check_window


def _obstacle(subject: Subject) -> str:
    """Why the testbenches would not give this layer's bytes, if so."""
    if (layer := subject.weighted()) is None:
        return "they round only by 'double' or 'single', and sum only integers"
    step, stage = layer.step, layer.step.stages.main
    if {layer.x.dtype, layer.w.dtype, layer.to.dtype} != {INT8} or layer.real_bias is not None:
        return "they take only int8 operands, and an integer bias"
    if any((subject.planned.layer.axes or {}).values()):
        return "they take only the layouts of .tflite files"
    if np.any(step.w_zero_point) or step.saturates or stage.accumulator > 32:
        return "they take no zero point of weights, no saturating pairs, and no more than 32 bits"
    if stage.rounding not in ("double", "single") or step.stages.leftover:
        return "they round only by 'double' or 'single'"
    return ""


def left_out(subjects: Iterable[Subject]) -> dict[int, str]:
    """The layers with weights that the testbenches cannot run, and why."""
    weighted = (subject for subject in subjects if subject.planned.layer.operator in WEIGHTED)
    return {s.planned.number: reason for s in weighted if (reason := _obstacle(s))}


def _parameters(number: int, layer: Weighted) -> dict[str, int]:
    """As both testbenches name and order them, and then HAS_BIAS."""
    step, stage, channels = layer.step, layer.step.stages.main, layer.shape[-1]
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
        "BITS SATURATES": (stage.accumulator, stage.overflow == "saturate"),
        "ROUNDS_ONCE HAS_BIAS": (stage.rounding == "single", layer.bias is not None),
    }
    pairs = (zip(names.split(), values, strict=True) for names, values in by_names.items())
    return {name: int(value) for group in pairs for name, value in group}


def _layers(subjects: Sequence[Subject]) -> list[dict[str, int]]:
    reasons = left_out(subjects)
    weighted = {s.planned.number: layer for s in subjects if (layer := s.weighted())}
    if layers := [_parameters(n, layer) for n, layer in weighted.items() if n not in reasons]:
        return layers
    why = next(iter(reasons.values()), "they run only dense layers and convolutions in integers")
    raise ValueError(f"no layer suits the testbenches, as {why}; leave the testbench out")


def _filled(name: str, **fields: object) -> bytes:
    template = resources.files("lowpcl.tools.diagnose.exporting").joinpath(name).read_text("ascii")
    return Template(template).safe_substitute(fields).encode()


def in_c(subjects: Sequence[Subject], header: str, prefix: str) -> bytes:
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


def in_verilog(subjects: Sequence[Subject]) -> bytes:
    instances, checks = [], []
    for layer in _layers(subjects):
        values = ", ".join(f".{name}({value})" for name, value in layer.items())
        instances.append(f"  layer #({values}) layer{layer['NUMBER']} ();")
        checks.append(f"    layer{layer['NUMBER']}.check(wrong);")
    return _filled("testbench.v", layers="\n".join(instances), checks="\n".join(checks))
