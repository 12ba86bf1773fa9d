"""`lowpcl doctor` on a sound machine, and with each trap that a test can set."""

from types import SimpleNamespace

import children
import pytest
from support import current_target

import lowpcl
from lowpcl.opencl.drivers import pocl
from lowpcl.opencl.drivers.pocl_cache import cache_folder
from lowpcl.opencl.drivers.pocl_threads import callers_queue
from lowpcl.opencl.runtime.devices import describe
from lowpcl.tools.cli import doctor, main

DOCTOR = "from lowpcl.tools.cli import main; print('status', main(['doctor']))"
QUICK = "from lowpcl.tools.cli import doctor; doctor._try_device = lambda _: (True, ['ok'])"


@pytest.fixture
def wheel():
    if current_target().device.platform.version != pocl.WHEEL:
        pytest.skip("the default device is not the PoCL from PyPI")


@pytest.fixture
def in_the_child(tmp_path, monkeypatch):
    """Has the doctor's subprocess run some code as it starts."""

    def plant(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)

    return plant


@pytest.fixture
def failure(capsys):
    def run():
        assert main(["doctor"]) == 1
        output = capsys.readouterr().out
        assert "FAILED" in output and "lowpcl is not ready" in output
        return output

    return run


def test_a_sound_machine(capsys):
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert all(describe(device) in output for device in lowpcl.devices())
    default = output.partition(f"{describe(current_target().device)}, the default\n")[2]
    assert default.splitlines()[1].startswith("  ok: mm_")
    assert output.endswith("lowpcl is ready.\n") and not list(cache_folder().glob("doctor*"))


@pytest.mark.sweep
def test_a_missing_linker_that_aborts_and_that_a_warm_cache_hides(
    wheel, in_the_child, failure, monkeypatch, tmp_path
):
    in_the_child("from lowpcl.opencl.drivers import pocl; pocl._check_linker = lambda: None")
    identity = doctor._identity(current_target().device)
    work = f"from lowpcl.tools.cli import doctor; doctor._multiply_on({identity!r})"
    children.run(work)
    monkeypatch.setenv("PATH", str(tmp_path))
    children.run(work)
    output = failure()
    assert "The driver ended Python: Abort" in output and "Remedy: PoCL links each" in output


def test_missing_development_files(wheel, failure, monkeypatch, tmp_path):
    (tmp_path / "ld").write_text("#!/bin/sh\necho 'ld: cannot find -lc' >&2\nexit 1\n")
    (tmp_path / "ld").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    output = failure()
    assert "cannot find -lc" in output and "Remedy: PoCL links each" in output


def test_a_processor_that_the_compiler_does_not_know(wheel, in_the_child, failure):
    in_the_child("from lowpcl.opencl.drivers import pocl; pocl._better_name = lambda *_: 'new'")
    output = failure()
    assert "unknown target CPU" in output and "Remedy: This PoCL is older" in output


def test_changes_to_the_driver_are_reported_and_can_be_declined(wheel):
    misjudged = "from lowpcl.opencl.drivers import pocl; pocl._better_name = lambda *_: 'skx'"
    code = f"{misjudged}; {QUICK}; {DOCTOR}"
    output = children.run(code)
    assert "lowpcl names it 'skx' in its memory; LOWPCL_PATCH_POCL=0" in output
    hidden = callers_queue(current_target().device)
    assert ("basic device, which lowpcl hides" in output) == bool(hidden)
    assert "in its memory" not in children.run(code, LOWPCL_PATCH_POCL=0)


def test_it_repairs_the_entries_of_other_programs(wheel, tmp_path):
    damaged = tmp_path / "AB" / "CDEF" / "program.bc"
    damaged.parent.mkdir(parents=True)
    damaged.touch()
    assert "Deleted 1 damaged" in children.run(f"{QUICK}; {DOCTOR}", POCL_CACHE_DIR=tmp_path)
    assert not damaged.exists()


def test_a_build_option_that_the_driver_refuses(wheel, failure, monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "--unheard-of")
    assert "Remedy: The driver refuses a build option" in failure()


@pytest.mark.sweep
def test_wrong_bytes(in_the_child, failure):
    in_the_child("import lowpcl; lowpcl.reference.matmul = lambda *_, **__: 0")
    assert "gave other bytes than the reference" in failure()


def test_a_driver_that_hangs(in_the_child, failure, monkeypatch):
    in_the_child("import time; time.sleep(60)")
    monkeypatch.setattr(doctor, "_PATIENCE", 0.1)
    assert "no answer in 0.1 s" in failure()


def test_an_unwritable_cache(wheel, tmp_path):
    (tmp_path / "file").touch()
    output = children.run(DOCTOR, POCL_CACHE_DIR=tmp_path / "file" / "cache")
    assert "Set POCL_CACHE_DIR to a writable folder" in output and "status 1" in output


def test_no_driver():
    output = children.run(f"import pyopencl; pyopencl.get_platforms = list; {DOCTOR}")
    assert "Install PoCL" in output and "status 1" in output


def test_a_choice_of_device_that_does_not_exist():
    output = children.run(f"{QUICK}; {DOCTOR}", PYOPENCL_CTX="absent")
    assert "PYOPENCL_CTX is 'absent'" in output and "status 1" in output
    offered = output.partition("that works, set PYOPENCL_CTX=")[2].partition(".")[0]
    assert "Oclgrind" not in children.run("print(lowpcl.use_device(None))", PYOPENCL_CTX=offered)


@pytest.mark.parametrize(
    ("names", "library", "advice"),
    [
        (["Portable", "Portable"], None, "Several PoCLs"),
        (["Oclgrind", "Portable"], None, "Platform 0 is the Oclgrind simulator"),
        (["Portable"], "libnvidia-opencl.so.1", "nvidia.icd"),
        (["NVIDIA", "Portable", "Oclgrind"], "libnvidia-opencl.so.1", ""),
    ],
)
def test_advice_on_the_list_of_platforms(names, library, advice, monkeypatch):
    platforms = [type("Platform", (), {"name": name})() for name in names]
    found = {platform: [SimpleNamespace(platform=platform)] for platform in platforms}
    monkeypatch.setattr(doctor.ctypes.util, "find_library", lambda _: library)
    assert [advice in text for text in doctor._advice(found)] == ([True] if advice else [])
