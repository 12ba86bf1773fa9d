import numpy as np
import pytest

from lowpcl import viz


@pytest.mark.parametrize(
    ("allowed", "good", "bad", "words"),
    [
        ((1, 4096), [1, 4096, np.int8(2)], [0, 4097, 2.5, "9", None, True, [2]], "1 to 4,096"),
        ((0.5, 2.0), [0.5, 1, 2.0], [0.4, float("nan")], "a number from 0.5 to 2.0"),
        ((2, 9, list), [[2], (2, 9)], [[], 2, [2, 10]], "a list of whole numbers from 2 to 9"),
        (["a", "b"], ["a"], ["c", 0, np.zeros(2)], "one of 'a', 'b'"),
    ],
)
def test_a_value_outside_its_range_gets_one_sentence(allowed, good, bad, words):
    for value in good:
        viz.check_parameters({"k": value}, k=allowed)
    for values in [{}, *({"k": value} for value in bad)]:
        with pytest.raises(ValueError, match=f"^k is .*{words}") as caught:
            viz.check_parameters(values, k=allowed)
        assert caught.value._render_traceback_() == [str(caught.value)]
