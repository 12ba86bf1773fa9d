"""The model that ships with lowpcl. scripts/make_digits_model.py makes it."""

from importlib import resources

from lowpcl.tools.networks.tflite.read import load_tflite

from .graph import Model


def digits_model() -> Model:
    """An int8 classifier of scikit-learn's 8 x 8 handwritten digits.

    It takes [N, 8, 8, 1] images, with pixels divided by 16 and quantized with scale 1/255 and zero
    point -128, and gives the ten digits' probabilities.

    >>> [layer.opcode for layer in digits_model().layers]
    ['CONV_2D', 'DEPTHWISE_CONV_2D', 'CONV_2D', 'RESHAPE', 'FULLY_CONNECTED', 'SOFTMAX']
    """
    with resources.as_file(resources.files("lowpcl.tools.networks") / "digits.tflite") as path:
        return load_tflite(path)
