import dataclasses
import pickle

import numpy as np
import pytest

from lowpcl import Blocks, FixedPoint, FloatScale, IntegerScale, QArray, QParams, leftover_accesses
from lowpcl.core.blocks import VECTOR_SIZES

MAKERS = [
    lambda v: QParams(v, v, axis=0),
    lambda v: FixedPoint(v, v),
    lambda v: FloatScale(v),
    lambda v: IntegerScale(v, v),
]


@pytest.mark.parametrize("make", MAKERS)
def test_parameters_are_frozen_values(make):
    vector = np.array([1, 2], np.int32)
    value = make(vector)
    vector[0] = 3
    assert value == make([1, 2]) == pickle.loads(pickle.dumps(value)) != make(vector)
    assert len({value, make([1, 2]), make(vector)}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        value.dtype = "uint8"
    with pytest.raises(ValueError, match="read-only"):
        getattr(value, dataclasses.fields(value)[0].name)[0] = 5


def test_multipliers_and_scales_are_rounded_to_float32():
    assert float(QParams(0.1).scale) == float(FloatScale(0.1).multiplier) == 0.10000000149011612
    assert float(FloatScale(0.1, rounding="float64").multiplier) == 0.1


def test_numpy_scalars_and_types_are_accepted():
    assert Blocks(*np.int64([2, 3, 4]), interleave=np.True_) == Blocks(2, 3, 4, interleave=True)
    assert QParams(np.float64(1), np.uint8(200), np.uint8) == QParams(1, 200, "uint8")


@pytest.mark.parametrize("size", VECTOR_SIZES)
def test_leftovers_store_each_element_once_and_stay_in_the_row(size):
    for width in range(50):
        items = leftover_accesses(width, size)
        assert [i for item in items for i in item.stores] == list(range(width))
        for item in items:
            assert set(item.stores) <= set(item.loads) <= set(range(width))
            assert len(item.loads) == min(size, width)


def test_notebooks_show_what_the_integers_stand_for():
    q = QArray(np.uint8([[130, 126], [1, 2]]), [0.5, 2], [128, 0], axis=0)
    assert all(cell in q._repr_html_() for cell in ("130 → 1<", "126 → -1<", "2 → 4<"))
    assert "-3 → -1.5<" in QArray(np.int8(-3), 0.5)._repr_html_()
    assert "first elements only" in QArray(np.ones((2, 9, 9), np.int8))._repr_html_()
    assert all(f">{real}<" in FixedPoint(2**30, [1, -2])._repr_html_() for real in (0.25, 2))
    assert ">0.75<" in IntegerScale(3, 2)._repr_html_()
    assert "uint8 from 0 to 6" in FloatScale(np.ones(99), 0, "uint8", max=6)._repr_html_()


def test_parameters_of_a_tensor_and_of_its_channels_can_be_compared():
    assert QParams([0.1, 0.2], axis=0) != QParams(0.1)
    assert QParams(0.1) != QParams([0.1, 0.1], axis=0)
