"""scripts/fuzz.py runs, and notices a wrong byte."""

from pathlib import Path

import pytest

import lowpcl

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def fuzz(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that main's change is undone
    return __import__("fuzz")


def first_case_of(fuzz, recipe):
    return fuzz.GROUP * [r.__name__ for r in fuzz.RECIPES].index(recipe)


def test_the_command(fuzz, monkeypatch, capsys):
    first = first_case_of(fuzz, "gemv")
    monkeypatch.setattr("sys.argv", ["fuzz.py", "--first", str(first), "--cases", "20"])
    assert not fuzz.main()
    assert "20 agreed and 0 failed" in capsys.readouterr().out


def test_a_wrong_result_names_its_case(fuzz, monkeypatch):
    first, gemv = first_case_of(fuzz, "gemv"), lowpcl.reference.gemv
    monkeypatch.setattr(lowpcl.reference, "gemv", lambda x, w: gemv(x, w) ^ 1)
    _, (cases, cause) = fuzz.run_group(None, 0, range(first, first + 20))
    assert cases == range(first, first + 1) and "Mismatched elements" in cause


def test_every_recipe_makes_a_call_that_the_reference_takes(fuzz, rng):
    for recipe in fuzz.RECIPES:
        results = 0
        for _ in range(10):
            name, (x, *others), options = recipe(rng, rng)
            try:
                fuzz.function_of(lowpcl.reference, name, *others, **options)(x)
                results += 1
            except (ValueError, OverflowError):
                pass
        assert results > 5, recipe
