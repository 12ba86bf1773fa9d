"""What benchmarks and tuning check and report. No test here depends on a time."""

import dataclasses
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, current_target, random_values

import lowpcl
from lowpcl.opencl.products.dispatch import strategy_names
from lowpcl.tools.bench import memory, timing, workloads
from lowpcl.tools.bench.timing import Contender, race
from lowpcl.tools.cli import main

SHAPE = (17, 48, 32)
STORED = Path(__file__).parents[1] / "stored" / "benchmark-1.json"


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(timing, "_BURST_SECONDS", 1e-6)
    monkeypatch.setattr(timing, "_PAUSE_SECONDS", 0)


@pytest.fixture
def broken(monkeypatch):
    """Makes the strategies in this set give one wrong byte."""
    names = set()

    def matmul(a, *, strategy, out=None, **options):
        result = lowpcl.matmul(a, strategy=strategy, out=out, **options)
        if strategy in names:
            result[-1:, -1:] += 1
        return result

    monkeypatch.setattr(workloads, "matmul", matmul)
    return names


def test_contenders_are_checked_and_then_take_turns():
    order = []
    contenders = [
        Contender(name, lambda name=name: order.append(name) or name, lambda result: result != "b")
        for name in "abc"
    ]
    a, b, c = race("suite", "case", 10, "OP", contenders, rounds=3)
    assert order[:3] == ["a", "b", "c"] and order.count("b") == 1
    assert "acacac" in "".join(name for name, _ in itertools.groupby(order))
    assert b.median is b.rate is None
    assert all(0 < m.fastest <= m.median <= m.slowest for m in (a, c))


def test_a_file_of_version_1_opens_whole(tmp_path):
    stored = lowpcl.load_benchmark(STORED)
    ours, _, wrong, _ = stored.measurements
    assert ours.rate == 8000 and wrong.rate is None
    assert stored.ratio(ours) == 2  # of the fastest peer that is right
    assert "wrong result" in str(stored) and "&lt;b&gt;" in stored._repr_html_()
    stored.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(STORED.read_text())
    with pytest.raises(FileExistsError):
        stored.save(tmp_path / "again.json")


@pytest.mark.parametrize(
    ("sound", "damaged", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade lowpcl"),
        ('"device"', '"devise"', "not a lowpcl benchmark"),
        ("]", "", "not a lowpcl benchmark"),
    ],
)
def test_other_files_are_refused(sound, damaged, message, tmp_path):
    (tmp_path / "file").write_text(STORED.read_text().replace(sound, damaged))
    with pytest.raises(ValueError, match=message):
        lowpcl.load_benchmark(tmp_path / "file")


def test_the_command_times_lowpcl_and_its_peers(tmp_path, capfd):
    path = tmp_path / "run.json"
    command = ["bench", "products", "few_rows", "overhead", "--shape", "17x48x32", "--rounds", "1"]
    assert main([*command, "--json", str(path)]) == 0
    assert "17x48x32 int8" in capfd.readouterr().out
    result = lowpcl.load_benchmark(path)
    assert result.device == current_target().device.name.strip()
    assert result.versions["numpy"] == np.__version__
    assert all(m.rate for m in result.measurements if not m.peer)
    assert {m.work for m in result.measurements} == {2 * 17 * 48 * 32, 48 * 32, 1}
    if not current_target().features.gpu:
        pytest.importorskip("onnxruntime")
        assert any(m.rate and m.contender.startswith("ONNX") for m in result.measurements)
    assert main([*command, "--json", str(path)]) == 2
    assert lowpcl.load_benchmark(path) == result


@pytest.mark.sweep
def test_the_ladder_has_every_rung_and_a_wrong_one_fails_the_command(broken, capsys):
    broken.add("reshaped")
    assert main(["bench", "ladder", "--shape", "17x48x32", "--rounds", "1"]) == 1
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "17x48x32" in line]
    assert [row[3] for row in rows] == strategy_names(current_target().features)
    assert [row[3] for row in rows if "wrong" in row] == ["reshaped"]


def test_the_memory_suite_counts_bytes_in_and_out():
    ours = {m.case: m for m in memory.memory_suite(1, megabytes=1) if not m.peer}
    assert len(ours) == 7 and all(m.rate for m in ours.values())
    assert ours["compare 1 MB"].work == 3 * 2**20
    assert ours["requantize 1 MB"].work == 2**20 + 2**18


@pytest.mark.sweep
def test_tune_sorts_its_rows_and_never_times_a_wrong_one(broken, rng):
    broken.add("reshaped")
    blocks = [lowpcl.Blocks(2, 4, 4), lowpcl.Blocks(4, 16, 4)]
    tuning = lowpcl.tune(SHAPE, strategies=["reshaped", "native"], blocks=blocks, progress=False)
    assert [row.strategy for row in tuning.rows] == ["native"] * 2 + ["reshaped"] * 2
    first, second, *wrong = (row.measurement.median for row in tuning.rows)
    assert first <= second and wrong == [None, None]
    a, b = random_values(rng, (17, 32), "int8"), random_values(rng, (32, 48), "int8")
    assert_same(lowpcl.matmul(a, b, **tuning.best), lowpcl.reference.matmul(a, b))
    with pytest.raises(ValueError, match="every candidate"):
        _ = dataclasses.replace(tuning, rows=tuning.rows[2:]).best


@pytest.mark.sweep
def test_tune_tries_every_strategy_and_keeps_its_bar_out_of_a_log(capsys):
    tuning = lowpcl.tune(SHAPE, blocks=[lowpcl.Blocks(2, 4, 4)])
    assert {row.strategy for row in tuning.rows} == set(strategy_names(current_target().features))
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lowpcl.tune((8, 8)), r"\(M, N, K\)"),
        (lambda: lowpcl.tune((8, 8, 0)), "each size"),
        (lambda: lowpcl.tune(SHAPE, strategies=["best"]), "strategy is 'best'"),
        (lambda: lowpcl.benchmark("all"), "suite is 'all'"),
        (lambda: lowpcl.benchmark(rounds=0), "rounds"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
