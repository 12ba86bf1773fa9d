"""The format lowpcl-preset."""

from pathlib import Path

import numpy as np
import pytest

from lowpcl import PRESETS, Preset, Rule, load_preset

STORED = Path(__file__).parents[1] / "stored" / "preset-1.toml"
HEAD = 'format = "lowpcl-preset"\nversion = 1\nname = "chip"\n'


def test_version_1_opens_whole():
    rule = Rule("single_even", "12_bits", accumulator=20, overflow="saturate", clamp=(-127, 127))
    rules = {
        "conv2d": rule,
        "conv2d/16x8": Rule("none", defect="its sums wrap"),
        "depthwise_conv2d": Rule("double_up", group=8, leftover="double", bounds="even"),
        "add": Rule("weighted_sum", types=("int8",), ratios=(0.001, 256)),
        "add/broadcast": Rule("fallback"),
    }
    about = {"runtime": "An NPU", "evidence": "probed", "formats": ["tflite"]}
    expected = Preset(
        "my chip", rules, "rev. B", "RTL", "tflite-micro", **about, refuses={"uint8": ["add"]}
    )
    assert load_preset(STORED) == expected


def test_each_preset_survives_its_file(tmp_path):
    nested = Preset('a "µ" chip\n', {"add/int8": Rule("single")}, fallback=load_preset(STORED))
    for preset in (*PRESETS.values(), nested):
        assert load_preset(preset.save(tmp_path / "p.toml", overwrite=True)) == preset


def test_a_built_in_preset_has_its_files_name():
    assert [preset.name for preset in PRESETS.values()] == list(PRESETS)


def test_save_keeps_a_file_and_refuses_a_function(tmp_path):
    (path := tmp_path / "p.toml").write_text("mine")
    with pytest.raises(FileExistsError):
        PRESETS["acl"].save(path)
    with pytest.raises(ValueError, match="conv2d is a function"):
        Preset("f", {"conv2d": Rule(np.multiply)}).save(path, overwrite=True)
    assert path.read_text() == "mine"


def test_a_file_from_notepad(tmp_path):
    (path := tmp_path / "p.toml").write_text(STORED.read_text(), "utf-8-sig", newline="\r\n")
    assert load_preset(path) == load_preset(STORED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "format is None; use 'lowpcl-preset'"),
        (HEAD.replace("1", "2"), "version is 2; use 1"),
        (HEAD + "fallback = xnnpack", "line 4"),
        (HEAD + 'fallback = "xnpack"', "fallback is 'xnpack'; use .*'xnnpack'"),
        (HEAD + 'conv2d = "double"', "a key of the preset is 'conv2d'; use .*'rules'"),
        (HEAD + "rules = 3", "rules is of type int"),
        (HEAD + '[rules]\nconv = "double"', "is 'conv'; use .*'conv2d'"),
        (HEAD + '[rules]\nconv2d = "dbl"', "rounding of conv2d is 'dbl'; use .*'double'"),
        (HEAD + "[rules.add]\ngroup = 8", "the rule of add has no rounding"),
        (HEAD + '[rules.add]\nround = "double"', "of add is 'round'; use 'rounding'"),
        (HEAD + '[rules.add]\nrounding = "double"\ngroup = "8"', "group of add is '8'"),
        (HEAD + '[rules.add]\nrounding = "double"\nratios = [2, 1]', "ratios of add"),
        (HEAD + '[rules.add]\nrounding = "double"\naccumulator = 9', "only layers with weights"),
    ],
)
def test_a_bad_file_gets_its_name_the_key_and_what_is_allowed(tmp_path, text, message):
    (path := tmp_path / "chip.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"chip\.toml: .*{message}"):
        load_preset(path)
