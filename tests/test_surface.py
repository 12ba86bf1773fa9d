"""What programs may rely on, and the direction of imports."""

import ast
import inspect
import re
from pathlib import Path

import children
import pytest

import lowpcl
from lowpcl import reference, viz
from lowpcl.cli import main

ROOT, PACKAGE = Path(__file__).parents[1], Path(lowpcl.__file__).parent
# A package may import itself and those on earlier lines.
LEVELS = [
    "core",
    "operators",
    "reference opencl",
    "models style",
    "diagnose",
    "bench",
    "viz",
    "cli",
]
FACADES = {"__init__.py", "__main__.py", "reference/__init__.py"}


def described(name, thing):
    """One line: the name, and for a callable its parameters with their defaults."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    parameters = inspect.signature(thing).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return f"{name}{inspect.Signature(bare)}"


def surface():
    return [
        described(f"{module.__name__}.{name}", getattr(module, name))
        for module in (lowpcl, reference, viz)
        for name in module.__all__
    ]


def test_the_public_names_and_signatures():
    """Add to surface.txt on purpose. No line may go, or change so that a call breaks."""
    assert surface() == (ROOT / "tests" / "surface.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("doctor", ""),
        ("notebooks", "solutions"),
        ("grade", "csv overwrite timeout"),
        ("info", ""),
        ("run", "given input like out overwrite range real seed"),
        ("verify", "given input like range real seed"),
        ("diff", "exit-code floats given input like range real seed"),
        (
            "identify",
            "a-scale acc b-scale dtype format input layer layer-input like max min model "
            "out-scale zero-point given range real seed",
        ),
        ("export", "given input layer layer-input like overwrite range real seed testbench"),
        ("bench", "batch device json model overwrite rounds shape"),
    ],
)
def test_the_commands_and_their_flags(command, flags, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    found = set(re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert found == set(flags.split())


def test_both_facades_take_the_same_arguments():
    shared = set(lowpcl.__all__) & set(reference.__all__)
    assert len(shared) == len(reference.__all__) - 2  # the two fixed-point primitives
    for name in shared:
        assert described(name, getattr(lowpcl, name)) == described(name, getattr(reference, name))


def test_every_public_name_is_documented():
    manual = "".join(
        (ROOT / "docs" / page).read_text("utf-8") for page in ("api.md", "teaching.md")
    )
    for module in (lowpcl, reference, viz):
        for name in module.__all__:
            assert name == "PRESETS" or getattr(module, name).__doc__, name
            assert re.search(rf"`(\w+\.)?{name}\b", manual), name


def imports_of(path):
    """The packages of lowpcl that a file imports, and the outside ones."""
    package = path.relative_to(PACKAGE.parent).parent.parts
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = [*package[: len(package) + 1 - level]] if level else []
            for alias in node.names:
                parts = [*base, *(module.split(".") if module else []), *alias.name.split(".")]
                yield parts[1] if parts[0] == "lowpcl" and len(parts) > 1 else parts[0]


def test_imports_run_one_way():
    level = {name: number for number, names in enumerate(LEVELS) for name in names.split()}
    files = {
        path.relative_to(PACKAGE).as_posix(): set(imports_of(path))
        for path in PACKAGE.rglob("*.py")
        if not {"kernels", "notebooks"} & set(path.relative_to(PACKAGE).parts)  # data, in a wheel
    }
    assert {"core", "opencl", "numpy"} <= files["bench/workloads.py"]
    for file in files.keys() - FACADES:
        own, imported = file.partition("/")[0].removesuffix(".py"), files[file]
        assert all(level[other] < level[own] for other in imported & level.keys() - {own}), file
        assert not imported & {"lowpcl", *lowpcl.__all__} - {"reference"}, file
        if own in ("core", "operators", "reference", "diagnose"):
            assert not imported & {"opencl", "pyopencl"}, file


def test_importing_opens_no_device_and_draws_nothing():
    children.run("""
        import importlib, sys, pyopencl
        for name in [name for name in sys.modules if name.startswith("lowpcl")]:
            del sys.modules[name]
        pyopencl.get_platforms = None
        importlib.import_module("lowpcl")
        assert not {"matplotlib", "ipywidgets"} & sys.modules.keys()
    """)


def test_the_reference_and_the_diagnosis_need_no_pyopencl():
    children.run("""
        import sys
        for name in [name for name in sys.modules if name.startswith("lowpcl")]:
            del sys.modules[name]
        sys.modules["pyopencl"] = None
        import lowpcl.reference
        model, x = lowpcl.digits_model(), np.zeros((1, 8, 8, 1), np.int8)
        assert lowpcl.verify(model, x, {"layer 5": lowpcl.reference.run(model, x)}).ok
        with pytest.raises(AttributeError, match="'run', as pyopencl cannot be imported"):
            lowpcl.run
    """)
