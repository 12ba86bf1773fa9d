"""Write the serial logs that notebook 10 studies: python scripts/board/make_logs.py SOURCES

Each is what the firmware beside this file prints under QEMU, for the digits model and the first of
scikit-learn's digits. firmware.py says what the folder SOURCES must hold.
"""

import sys
from importlib.resources import files
from pathlib import Path

from firmware import Firmware, run
from sklearn.datasets import load_digits

import lowpcl

FOLDER = Path(__file__).parents[2] / "notebooks"


def with_a_flipped_bit(model, data):
    """Bit 11 of the bias of channel 9 in layer 2, as faulty memory would leave it."""
    bias = model.tensors[model.layers[2].inputs[2]].data
    flipped = bias.copy()
    flipped[9] ^= 2**11
    assert data.count(bias.tobytes()) == 1
    return data.replace(bias.tobytes(), flipped.tobytes())


def logs(firmware):
    model = lowpcl.digits_model()
    data = files("lowpcl.tools.networks").joinpath("digits.tflite").read_bytes()
    image = load_digits().images[:1, :, :, None] / 16
    x = lowpcl.reference.quantize(image, model.tensors[0].params).values
    return {
        "board_a.log": run(firmware.link("raw_zero_padding"), data, x),
        "board_b.log": run(firmware.link("missing_bias"), with_a_flipped_bit(model, data), x),
    }


if __name__ == "__main__":
    for name, text in logs(Firmware(sys.argv[1])).items():
        (FOLDER / name).write_text(text)
