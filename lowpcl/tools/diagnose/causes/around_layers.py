"""What can go wrong around any layer: it gets other operands, or its result is spoiled later.

An observed result is flat here, and may stop short of the expected one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lowpcl.core.checks import Array, Shape
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.diagnose.sentences import listed
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.layers import Layer, arguments
from lowpcl.tools.networks.operators.reducing.reductions import Pool2D
from lowpcl.tools.networks.operators.weighted.layers import Conv2D

_SLIGHT = 16  # steps


def _rearranged(x: Array) -> Iterator[tuple[str, str, Array]]:
    first, *rest = axes = range(max(x.ndim, 1))
    last = (first, *rest[-1:], *rest[:-1])
    orders = {
        "has its channels first, as in NCHW": last,
        "has its channels last, as in NHWC": tuple(np.argsort(last)),
        "has its first axis last": (*rest, first),
        "has rows and columns swapped": (first, *rest[1::-1], *rest[2:]),
        "is in column-major order": tuple(axes[::-1]),
    }
    if x.ndim > 1:
        for detail, order in orders.items():
            yield "layout", detail, x.transpose(order)
        planes = x.reshape([x.shape[axis] for axis in last])
        yield "layout", "is taken to have its channels first", np.moveaxis(planes, 1, -1)
    channel_axis = 1 if x.ndim == 4 and x.shape[1] == 3 != x.shape[3] else -1
    if x.ndim and x.shape[channel_axis] > 2:
        yield "channel_order", "has its channels reversed, as in BGR", np.flip(x, channel_axis)
    if x.itemsize == 1:
        detail = "is off by 128, as between uint8 and int8"
        yield "signedness", detail, (x.view(np.uint8) ^ 128).view(x.dtype)


def misreadings(x: Array) -> Iterator[tuple[str, str, Array]]:
    """The distinct wrong forms in which a tensor gets stored or read: name, detail and values."""
    seen = {x.tobytes()}
    for name, detail, values in _rearranged(x):
        if (content := values.tobytes()) not in seen:
            seen.add(content)
            yield name, detail, values.reshape(x.shape)


def _padded_otherwise(layer: Layer, operands: list[Any]) -> Iterator[tuple[str, Layer]]:
    definition, option = layer.definition, "padding"
    if isinstance(definition, Conv2D):
        pairs = list(definition.geometry(*operands[:2])[1].padding)
    elif isinstance(definition, Pool2D):
        pairs = list(definition.window(operands[0]).padding)
    elif layer.operator == "pad":
        pairs, option = list(vars(definition)["widths"]), "widths"
    else:
        return
    swaps = [[*pairs[:i], pair[::-1], *pairs[i + 1 :]] for i, pair in enumerate(pairs)]
    for other in dict.fromkeys(map(tuple, [[pair[::-1] for pair in pairs], *swaps])):
        if other != tuple(pairs):
            detail = f"the padding is {other}, and not {tuple(pairs)}"
            yield detail, replace(layer, options={**layer.options, option: other})


def mistakes(subject: Subject) -> Iterator[tuple[str, str, Subject]]:
    """The subject, with one mistake in the first layer of its plan: name, detail and subject."""
    plan, (number, layer, _, _) = subject.plan, subject.plan.steps[0]
    where = f"in layer {number}, " if len(plan.layers) > 1 else ""
    for position, index in enumerate(layer.inputs):
        x, quantized = subject.stored(index), plan.tensors[index].params is not None
        if position >= 2 and x.ndim == 1 and not quantized:
            zeros = np.zeros_like(x)  # a float32 bias is part of the plan
            sample = {**plan.sample, index: replace(plan.sample[index], data=zeros)}
            without = Subject(replace(plan, sample=sample), {**subject.values, index: zeros})
            yield "missing_bias", f"{where}the bias is left out", without
        elif position == 0 or quantized:
            role = f"operand {position + 1}" if position else "the input"
            role = "the weights' tensor" if position and layer.operator in WEIGHTED else role
            for name, detail, y in misreadings(x):
                yield name, f"{where}{role} {detail}", Subject(plan, {**subject.values, index: y})
    for detail, other in _padded_otherwise(layer, arguments(layer, plan.tensors)[1:]):
        padded = replace(plan, layers={**plan.layers, number: other})
        yield "padding_side", where + detail, subject._replace(plan=padded)


def _find(part: Array, whole: Array, start: int = 0) -> int:
    """Where some values occur among others, or -1."""
    at = whole.tobytes().find(part.tobytes(), start * part.itemsize)
    return at // part.itemsize if at % part.itemsize == 0 else -1


def _shift(observed: Array, expected: Array, wrong: Array) -> str:
    """From the first wrong value on, the right ones may stand a little earlier or later."""
    start = int(wrong[0])
    seen, right = observed[start:], expected[start:]
    early = _find(seen[: len(right) // 2], right, 1)
    late = _find(right[: len(seen) // 2], seen, 1)
    for steps, way, ours, theirs in (
        (early, "early", seen, right[early:]),
        (late, "late", seen[late:], right),
    ):
        size = min(len(ours), len(theirs))
        if steps < 1 or size < 3 or not np.array_equal(ours[:size], theirs[:size]):
            continue
        explained = np.count_nonzero(ours[:size] != right[len(seen) - len(ours) :][:size])
        if explained >= 2 and np.count_nonzero(np.diff(ours[:size])) >= 2 + steps.bit_length() // 2:
            is_lost = way == "early" and len(right) - len(seen) == steps
            doubt = "; as many are missing, so the log may have lost them" if is_lost else ""
            return f"from value {start} on, the right values stand {steps} places {way}{doubt}"
    return ""


def _foreign(run: Array, right: Array, others: Iterable[Array]) -> str:
    """What a run of values holds, if it plainly was not computed from the right ones."""
    gaps = run.astype(float) - right
    wrong, size = np.count_nonzero(gaps), len(run)
    if np.abs(gaps).max() <= _SLIGHT and np.unique(gaps[gaps != 0]).size < 3:
        return ""  # a slight error makes a flat stretch of results look filled, or copied
    if wrong >= 3 and not np.ptp(run.astype(float)):
        return f"all are {run[0]}"
    if wrong >= 8 and np.array_equal(run[4:], run[:-4]):
        return f"they repeat {run[:4].tolist()}"
    if wrong >= 8 and np.unique(run).size > 3 and any(_find(run, other) >= 0 for other in others):
        return "they are a copy of other values of this run"
    far = np.abs(gaps).mean() > 256**run.itemsize / 8 and np.unique(gaps).size > min(size, 256) / 2
    if wrong >= max(8, 0.85 * size) and far:
        covariance = np.cov(run, right)
        if covariance[0, 1] ** 2 <= covariance[0, 0] * covariance[1, 1] / 2:
            return "they are unrelated to the right ones"
    return ""


def damage(observed: Array, expected: Array, others: Iterable[Array]) -> Iterator[tuple[str, str]]:
    """Faults of memory that turn the expected values into the observed ones: name and detail."""
    expected = expected.ravel()
    wrong = np.flatnonzero(observed != expected[: observed.size])
    if not wrong.size:
        return
    if detail := _shift(observed, expected, wrong):
        yield "shifted", detail
        if not np.any(np.diff(observed[wrong[0] : wrong[-1] + 1])):
            yield "overwritten", f"values {wrong[0]} to {wrong[-1]} are all the same"
        return
    run = slice(wrong[0], wrong[-1] + 1)
    intact = np.delete(observed, run)  # without enough of these, nothing says that the layer ran
    ran = intact.size >= observed.size / 8 and np.any(np.diff(observed))
    if ran and (detail := _foreign(observed[run], expected[run], (expected, *others))):
        yield "overwritten", f"only values {wrong[0]} to {wrong[-1]} are wrong, and {detail}"


def pattern(gaps: Array, shape: Shape, channel_axis: int) -> str:
    """Where some flat differences lie in a tensor of this shape, and how large they are."""
    shape, addresses = shape or (1,), np.flatnonzero(gaps)
    at, errors = np.unravel_index(addresses, shape), gaps[addresses]
    size = f"by up to {np.abs(errors).max():g}" if np.ptp(errors) else f"by {errors[0]:+g}"
    if np.ptp(errors) and abs(np.sign(errors).sum()) == errors.size:
        size += f", always too {'high' if errors[0] > 0 else 'low'}"
    places = []
    if addresses.size > 1:
        channels = np.unique(at[channel_axis])
        if channels.size < min(shape[channel_axis] * 0.7, addresses.size / 2, gaps.size / 4):
            places.append(f"in {listed('channel', channels)}")
        if len(shape) == 4:
            y, x = (axis for axis in (1, 2, 3) if axis != channel_axis % 4)
            ends = [np.isin(at[axis], (0, shape[axis] - 1)) for axis in (y, x)]
            inside = gaps.size > np.prod(shape) / shape[y] * 2 and min(shape[y], shape[x]) > 2
            if inside and np.all(ends[0] | ends[1]):
                places.append("in the last row" if at[y].min() == shape[y] - 1 else "on the border")
        if np.ptp(addresses) < gaps.size / 2:
            places.append(f"in the run of values {addresses[0]} to {addresses[-1]}")
    where = f", all {' and '.join(places)}" if places else ""
    if addresses[0] == gaps.size - 1 < np.prod(shape) - 1:
        where = ", and only the last one dumped, which may be cut short"
    first = [int(positions[0]) for positions in at]
    return f"{addresses.size} of {gaps.size} values differ, {size}{where}; the first is at {first}"
