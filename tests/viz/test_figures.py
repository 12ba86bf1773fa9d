"""Each figure draws the numbers it is given, on any array, and refuses what it cannot draw."""

import io
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgba
from PIL import Image

import lowpcl
from lowpcl import FixedPoint, QParams, reference, viz
from lowpcl.tools.bench.results import Benchmark
from lowpcl.tools.bench.timing import Measurement
from lowpcl.viz.style import BLUE, ORANGE, RED, Picture


def timed(case, contender, seconds, peer=False):
    times = (seconds, seconds / 2, seconds * 2) if seconds else (None,) * 3
    return Measurement("products", case, contender, peer, 10**9, "OP", *times)


RESULTS = (
    timed("64x64x64 int8", "ours", 0.5),
    timed("64x64x640 int8", "ours", 0.2),
    timed("128x128x128 int8", "ours", 0.1),
    timed("128x128x128 int8", "theirs", 0.25, peer=True),
    timed("128x128x128 int8", "broken", None, peer=True),
)
RUN = Benchmark("Chip $1 <b>$", "driver", 2, "2026-01-02", {}, RESULTS)
W = np.float32([[127, 0.4], [-50, -0.1]])
STAGES = {"quarter": FixedPoint(2**30, 1)}
FIGURES = {
    "accesses": lambda: viz.accesses(1, 16),
    "bars": lambda: viz.bars({r"$\oops$": 0}, xlabel="x"),
    "channels": lambda: viz.channels(0 * W, reference.quantize(0 * W), 1),
    "curves": lambda: viz.curves([1], {"one": [2]}, xlabel="x", ylabel="y", log="xy"),
    "fixed_point_bits": lambda: viz.fixed_point_bits(-(2**31), 2**31 - 1, 31),
    "matrices": lambda: viz.matrices({"big": np.eye(500).T, "flags": [True, False]}),
    "mismatches": lambda: viz.mismatches(np.zeros((9, 9, 99)), np.ones((9, 9, 99))),
    "packing": lambda: viz.packing((32, 32), 8, 16, 4, interleave=True, transpose=True),
    "plot_diff": lambda: viz.plot_diff(
        lowpcl.diff(lowpcl.digits_model(), np.zeros((1, 8, 8, 1), np.int8))
    ),
    "prediction": lambda: viz.prediction(np.eye(3), {"scores": np.arange(1000)}),
    "quantization": lambda: viz.quantization([0, 0], QParams(1.0)),
    "rates": lambda: viz.rates(RUN, "products"),
    "roofline": lambda: viz.roofline({"a": (1, 1)}, bandwidth=1e12, peak=1e15, mark="a"),
    "scaling": lambda: viz.scaling(RUN, "products"),
    "stage_curves": lambda: viz.stage_curves([0], STAGES, real=0.25),
}


def test_every_public_figure_is_tried_here():
    def draws(name):
        return getattr(viz, name).__annotations__.get("return") is Picture

    assert set(filter(draws, viz.__all__)) == FIGURES.keys()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", FIGURES)
def test_awkward_input_renders_with_labels_and_leaves_the_settings_alone(name):
    settings = matplotlib.rcParams.copy()
    figure = FIGURES[name]()
    image = Image.open(io.BytesIO(figure._repr_png_()))
    assert image.width == 840 and len(image.getcolors()) > 10
    assert figure.axes[-1].get_xlabel() or figure.axes[-1].get_ylabel()
    assert dict.items(matplotlib.rcParams) == dict.items(settings)


def test_a_figure_saves_without_pyplot_or_a_device(tmp_path):
    code = """
import sys, pyopencl
pyopencl.get_platforms = None
import lowpcl
lowpcl.viz.accesses(10, 4).savefig("figure.svg")
assert "matplotlib.pyplot" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "<svg" in (tmp_path / "figure.svg").read_text()


def test_quantization_splits_the_error():
    # 0.25 rounds to 0, and 131 is clipped to 127.
    right = viz.quantization([0.25, 131, 1, 2], QParams(1.0)).axes[1]
    assert [bar.get_height() for bar in right.patches] == [0.25 / 2, 4 / 2]
    assert right.get_title("left") == "25.00% clipped"


def test_channels_shows_the_steps_in_use():
    left, right = viz.channels(W, reference.quantize(W, symmetric=True), 1).axes
    assert left.patches[0].get_data().values.tolist() == [127, 0]
    assert right.lines[1].get_ydata().tolist() == [0, 0]


def test_fixed_point_bits_names_each_step():
    (axes,) = viz.fixed_point_bits(5, 2**30, 1).axes
    values = [text.get_text().rpartition(" ")[2] for text in axes.texts]
    assert values == ["5", "1,073,741,824", "5,368,709,120", "3", "2"]
    assert "1.2500" in axes.get_title("left")


def test_stage_curves_sorts_and_applies_the_stage():
    line = viz.stage_curves([10, -6, 5], STAGES).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[-6, -2], [5, 2], [10, 3]]


@pytest.mark.parametrize(
    ("scheme", "last", "strays"),
    [("naive", [8, 9, 10, 11], 2), ("partial", [8, 9], 0), ("shifted", [6, 7, 8, 9], 0)],
)
def test_accesses_colours_what_a_work_item_touches(scheme, last, strays):
    cells = viz.accesses(10, 4, scheme).axes[0].images[0].get_array()
    assert np.flatnonzero((cells[2] != 1).any(1)).tolist() == last
    assert (cells == to_rgba(RED)).all(2).sum() == strays


def test_packing_keeps_each_block_in_its_colour():
    matrix, packed = (axes.images[0].get_array() for axes in viz.packing((2, 3), 2, 2).axes)
    first, second, white = matrix[0, 0].tolist(), matrix[0, 2].tolist(), [1, 1, 1]
    assert packed[0].tolist() == [first] * 4 + [second, white] * 2 and first != second


def test_mismatches_marks_position_and_channel():
    observed = np.zeros((2, 3, 4), np.uint8)
    expected = observed.copy()
    observed[1, 1, 2], expected[0, 2, 3] = 1, 5
    left = viz.mismatches(observed, expected).axes[0]
    assert [line.get_xydata().tolist() for line in left.lines] == [[[4, 2]], [[2, 3]]]
    assert left.get_title("left") == "2 of 24 values differ"


def test_rates_tells_peers_and_wrong_results_apart():
    figure = viz.rates(RUN, "products", note="Recorded")
    (axes,) = figure.axes
    assert [bar.get_width() for bar in axes.patches] == [10, 4, 0]
    assert [bar.get_facecolor() for bar in axes.patches[:2]] == [to_rgba(BLUE), to_rgba(ORANGE)]
    assert axes.get_yticklabels()[2].get_text() == "broken (wrong result)"
    assert axes.get_xlabel().startswith("GOP/s")
    assert figure.get_suptitle() == "Recorded: 128x128x128 int8 on Chip $1 <b>$, 2026-01-02"


def test_scaling_takes_the_right_square_products():
    lines = viz.scaling(RUN, "products").axes[0].lines
    drawn = {line.get_label(): line.get_xydata().tolist() for line in lines}
    assert drawn == {"ours": [[64, 2], [128, 10]], "theirs": [[128, 4]]}


@pytest.mark.parametrize(
    ("mark", "share"), [("thin", "50% of the memory limit"), ("fat", "25% of the arithmetic limit")]
)
def test_roofline_compares_a_point_with_the_lower_limit(mark, share):
    points = {"thin": (2, 10), "fat": (50, 25)}
    (axes,) = viz.roofline(points, bandwidth=10, peak=100, mark=mark).axes
    assert axes.lines[0].get_xydata()[-1].tolist() == [10, 100]
    assert share in axes.texts[0].get_text()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: viz.quantization([], QParams(1.0)), "x is empty"),
        (lambda: viz.quantization([np.nan], QParams(1.0)), "x"),
        (lambda: viz.channels(W, reference.quantize(W), 2), "channel"),
        (lambda: viz.channels(W[:1], reference.quantize(W)), "one shape"),
        (lambda: viz.matrices({"cube": np.ones((2, 2, 2))}), "3 dimensions"),
        (lambda: viz.bars({}, xlabel=""), "values is empty"),
        (lambda: viz.accesses(10, 4, "clever"), "scheme"),
        (lambda: viz.packing((99, 2), 2, 2), "shape"),
        (lambda: viz.mismatches([1, 2], [1]), "one shape"),
        (lambda: viz.rates(RUN, "ladder"), "products"),
        (lambda: viz.rates(RUN, "products", "1x1x1"), "64x64x64"),
        (lambda: viz.roofline({"a": (0, 1)}, bandwidth=1, peak=1), "positive"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_time_calls_gives_ordered_times():
    ((fastest, median, slowest),) = viz.time_calls({"sum": lambda: sum(range(99))}, 2).values()
    assert 0 < fastest <= median <= slowest


def test_the_recorded_runs_load():
    assert {"cpu", "gpu"} <= viz.recorded_benchmarks().keys()


def test_a_bars_number_stands_at_its_median():
    (axes,) = viz.bars({"time": [1, 2, 9]}, xlabel="").axes
    assert (axes.texts[0].get_position(), axes.texts[0].get_text()) == ((2, 0), " 2")


@pytest.mark.parametrize(("m0", "k0", "blocks"), [(2, 4, 6), (1, 2, 20), (5, 2, 4), (5, 8, 1)])
def test_no_two_blocks_share_a_colour(m0, k0, blocks):
    cells = viz.packing((5, 7), m0, k0).axes[0].images[0].get_array()
    colours = np.unique(np.asarray(cells).reshape(-1, 3), axis=0)
    apart = np.abs(colours[:, None] - colours).sum(axis=2) + np.eye(len(colours))
    assert len(colours) == blocks and apart.min() > 0.1


def test_a_stage_keeps_its_colour_when_another_is_left_out():
    lines = viz.stage_curves([0], {"left out": None, **STAGES}).axes[0].lines
    assert [(line.get_label(), line.get_color()) for line in lines] == [("quarter", ORANGE)]


@pytest.mark.parametrize(("acc", "noted"), [(-1298, True), (1298, False), (-1300, False)])
def test_fixed_point_bits_says_when_an_orange_one_rounds_down(acc, noted):
    (axes,) = viz.fixed_point_bits(acc, *lowpcl.quantize_multiplier(0.3)).axes
    assert ("goes down" in axes.get_xlabel()) == noted
