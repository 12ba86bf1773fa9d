"""What the tests of .tflite files share."""

import tempfile
from pathlib import Path

import numpy as np

import lowpcl


def saved(model):
    """The bytes of a model's file."""
    with tempfile.TemporaryDirectory() as folder:
        lowpcl.save_tflite(model, path := Path(folder, "model.tflite"))
        return path.read_bytes()


def assert_close(y, expected, message=""):
    """Within 1e-5 of the largest value, since sums cancel."""
    assert (y.shape, y.dtype) == (expected.shape, expected.dtype)
    tolerance = 1e-5 * np.abs(expected).max()
    np.testing.assert_allclose(y, expected, rtol=0, atol=tolerance, err_msg=message)
