"""The checks of the exercises in 10_why_runtimes_disagree.ipynb."""

from lowpcl import QParams, identify, output_stage, reference
from lowpcl.tools.course.exercises import exercise, require


@exercise(hint="One of them rounds twice. When does its first rounding land on a tie?")
def accumulator(acc):
    require(acc == int(acc), f"{acc} is no integer")
    require(acc % 8 != 4, f"{acc} * 0.125 is a tie")
    twice, once = (
        reference.requantize([int(acc)], output_stage(0.5, 0.25, QParams(1), like=like))[0]
        for like in ("tflite-micro", "xnnpack")
    )
    require(twice != once, f"both runtimes turn {acc} into {once}")


@exercise(hint="What happens to 1.25? And to the three ties? Compare with the table at the top.")
def rule(name):
    found = identify([5, 10, -10, -6], [1, 3, -3, -2], a_scale=0.5, b_scale=0.5, to=QParams(1))
    require(name.strip().lower() in found.roundings, f"{name!r} is no rule that gives those bytes")


@exercise(
    hint="Click on each layer that differs. By how many steps is its output off at most, and what "
    "do the multiplier and shift scale the accumulator by?"
)
def flipped_bit(answer):
    layer, channel, bit = answer
    require(layer == 2, f"layer {layer} is not the one with the second fault")
    require(channel == 9, f"the layer is right, but its channel {channel} is sound")
    require(bit == 11, f"the layer and channel are right, but bit {bit} would give other bytes")
