"""verify, on boards with one fault each: always the right layer, and never a wrong cause."""

from collections import Counter

import boards
import pytest
from support import data_path

import lowpcl
from lowpcl import verify

LIKES = ("tflite-micro", "xnnpack", "litert-reference")


def trial(model, faults, like, rng):
    """How many faults were planted, and how many of those with a name got it."""
    x, counts = boards.noise(model, rng), Counter()
    clean = boards.dumps_of(model, x, like)
    for fault in faults:
        if planted := boards.plant(model, x, clean, like, fault, rng):
            # Another runtime's rounding is only a fault if one knows which the board should be.
            report = verify(model, x, planted[1], like=like if fault == "rounding" else None)
            cause = boards.cause_of(fault)
            assert (report.ok, report.first) == (False, planted[0]), (fault, report)
            assert report.cause in (cause, None), (fault, report)
            assert like in report.presets, (fault, report)
            counts.update(planted=1, nameable=bool(cause), named=bool(report.cause))
            if report.cause != cause:
                print(fault, report.verdict)
    return counts


@pytest.mark.parametrize("fault", boards.FAULTS)
def test_each_fault_in_a_small_network(rng, fault):
    model = lowpcl.digits_model()
    if fault == "channel_order":
        w = lowpcl.quantize(rng.normal(size=(4, 3, 3, 3)), symmetric=True, axis=0)
        model = lowpcl.Model.start((1, 6, 6, 3), lowpcl.QParams(0.01))
        model = model.then("conv2d", w, to=lowpcl.QParams(0.1))
    counts = trial(model, [fault], "tflite-micro", rng)
    assert counts["planted"] == 1 and counts["named"] == counts["nameable"]


# Each with how many faults it gets, so that large networks do not take all the time.
PUBLIC = {
    "micro_speech_quantized": 42,
    "kws_ref_model": 42,
    "pretrainedResnet_quant": 42,
    "lenet_float_tail": 21,
    "mnist_lstm": 21,
    "wake_word": 21,
    "vww_96_int8": 21,
    "mobilenet_v1_shapes": 10,
    "rnnoise": 10,
    "mcunet_nchw": 4,
    "detection": 2,
    "mobilenet_v2_small": 2,
}


@pytest.mark.sweep
def test_hundreds_of_faults_in_public_networks(rng):
    total, turn = Counter(), 0
    for name, count in PUBLIC.items():
        model = lowpcl.load_tflite(data_path(f"models/{name}.tflite"))
        for start in range(0, count, 21):
            faults = [boards.FAULTS[(turn + i) % 21] for i in range(min(21, count - start))]
            total += trial(model, faults, LIKES[(turn // 21) % 3], rng)
            turn += len(faults)
    print(total)
    assert total["planted"] >= 200 and total["named"] >= 0.9 * total["nameable"]
