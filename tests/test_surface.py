"""What programs may rely on, and the direction of imports."""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import children
import pytest

import lowpcl
from lowpcl import reference, viz
from lowpcl.tools.cli import main

ROOT, PACKAGE = Path(__file__).parents[1], Path(lowpcl.__file__).parent
# A package may import itself and those on earlier lines. The first three lines are the library.
LEVELS = [
    "core",
    "presets",
    "reference opencl",
    "viz",
    "tools.networks",
    "tools.diagnose",
    "tools.bench tools.whatif",
    "tools.course",
    "tools.cli",
]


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


INPUTS = "batch given input range real seed signature"


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("doctor", ""),
        ("notebooks", "solutions"),
        ("grade", "csv overwrite timeout"),
        ("info", "signature"),
        ("logger", "linux overwrite"),
        ("run", f"{INPUTS} like out overwrite"),
        ("verify", f"{INPUTS} like"),
        ("diff", f"{INPUTS} exit-code floats like"),
        (
            "identify",
            f"{INPUTS} a-scale acc b-scale dtype format layer layer-input like max min model "
            "out-scale overwrite save-preset zero-point",
        ),
        ("export", f"{INPUTS} layer layer-input like overwrite testbench"),
        (
            "what-if",
            f"{INPUTS} accumulator-bits activation-bits by-layer labels like multiplier-bits "
            "overwrite plot reference weight-bits",
        ),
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
            assert getattr(module, name).__doc__, name
            is_hook = name == "load_ipython_extension"  # %load_ext calls it
            assert is_hook or re.search(rf"`(\w+\.)?{name}\b", manual), name


def package_of(module):
    """Such as "core" or "tools.cli". An outside module is its own package."""
    first, *rest = module.split(".")
    if first != "lowpcl" or not rest:
        return first
    return ".".join(rest[:2]) if rest[0] == "tools" else rest[0]


def module_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def imports_of(path):
    """The dotted names that a file imports."""
    package = path.relative_to(PACKAGE.parent).parent.parts
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = [*package[: len(package) + 1 - level]] if level else []
            for alias in node.names:
                yield ".".join(filter(None, [*base, module, alias.name]))


def source_files():
    data = {"kernels", "notebooks"}  # inside the package, in a wheel
    return [p for p in PACKAGE.rglob("*.py") if not data & set(p.relative_to(PACKAGE).parts)]


def test_imports_run_one_way():
    level = {name: number for number, names in enumerate(LEVELS) for name in names.split()}
    imports = {module_of(p): set(map(package_of, imports_of(p))) for p in source_files()}
    assert {"core", "opencl", "numpy"} <= imports["lowpcl.tools.bench.workloads"]
    for module, imported in imports.items():
        if (own := package_of(module)) in level:
            assert all(level[other] < level[own] for other in imported & level.keys() - {own}), (
                module
            )
            assert not imported & {"lowpcl", *lowpcl.__all__} - {"reference", "viz"}, module
        if own in ("core", "presets", "reference"):
            assert not imported & {"opencl", "pyopencl"}, module


def test_no_two_files_import_each_other():
    modules = {module_of(path): set(imports_of(path)) for path in source_files()}
    pairs = {
        (module, other)
        for module, names in modules.items()
        for name in names
        for other in {name, name.rpartition(".")[0]} & modules.keys()
    }
    assert ("lowpcl.core.values", "lowpcl.core.checks") in pairs
    assert not {(a, b) for a, b in pairs if (b, a) in pairs}


def test_no_class_name_is_defined_twice():
    names = Counter(
        node.name
        for path in source_files()
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == ["Runner"]  # one in each facade


def test_a_product_on_the_reference_imports_numpy_and_nothing_heavier():
    code = """
        import sys
        before = set(sys.modules)
        import lowpcl.reference, numpy
        stage = lowpcl.output_stage(1.0, 0.25, lowpcl.QParams(1.0), like="xnnpack")
        assert lowpcl.reference.matmul(numpy.int8([[1]]), numpy.int8([[10]]), stage=stage) == 2
        assert "run" in dir(lowpcl) and "run" in dir(lowpcl.reference)
        print(*set(sys.modules) - before)
    """
    loaded = subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True)
    packages = set(map(package_of, loaded.split())) - sys.stdlib_module_names
    packages -= {name for name in packages if name.startswith(("_", "tomli"))}
    assert packages == {"numpy", "lowpcl", "core", "presets", "reference"}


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
