"""Machines that are set up badly give the right result or a clear error, and never abort."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest.mock import Mock

import children
import pyopencl as cl
import pytest
from support import current_target

import lowpcl
from lowpcl.opencl.drivers import pocl
from lowpcl.opencl.drivers.features import is_pocl
from lowpcl.tools.cli import doctor

SUM = "lowpcl.use_device('Portable'); assert lowpcl.row_sums(np.int8([[1, 2]])).tolist() == [3]"
# A product, since it must not blame its tuned kernels: their warning would end the child.
REFUSED = """
for _ in range(2):
    with pytest.raises(lowpcl.DeviceError) as refusal:
        lowpcl.use_device({device!r})
        lowpcl.matmul(np.int8([[2]]), np.int8([[3]]))
assert lowpcl.reference.matmul(np.int8([[2]]), np.int8([[3]])).item() == 6
print(refusal.value)
"""


def refusal(device="Portable", first="", **environment):
    return children.run(first + REFUSED.format(device=device), **environment)


@pytest.fixture(scope="module")
def pocl_device():
    found = [d for d in lowpcl.devices() if is_pocl(d.platform) and d.type & cl.device_type.CPU]
    return found[0] if found else pytest.skip("PoCL is not installed")


@pytest.fixture
def wheel(pocl_device):
    if pocl_device.platform.version != pocl.WHEEL:
        pytest.skip("this PoCL is not the one from PyPI, so its package brings a linker")


@pytest.fixture
def unwritable(tmp_path):
    """A folder that not even root can make."""
    (tmp_path / "file").touch()
    return tmp_path / "file" / "cache"


@pytest.fixture(scope="module")
def warm_cache(pocl_device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    children.run(SUM, **caches_in(folder))
    return folder


def caches_in(folder):
    return {"XDG_CACHE_HOME": folder, "POCL_CACHE_DIR": folder / "pocl", "PYOPENCL_NO_CACHE": 0}


def test_no_driver(tmp_path):
    # pyopencl's own loader also looks in PYOPENCL_HOME, which importing pyopencl sets.
    hide = (
        "import pyopencl\n"
        f"os.environ['PYOPENCL_HOME'] = os.environ['OCL_ICD_VENDORS'] = {str(tmp_path)!r}\n"
        "os.environ.pop('OCL_ICD_FILENAMES', None); os.environ.pop('PYOPENCL_CTX', None)\n"
        "if lowpcl.devices(): print('cannot hide'); raise SystemExit\n"
    )
    message = refusal(None, hide)
    if "cannot hide" in message:
        pytest.skip("this system's OpenCL loader cannot be kept from finding its drivers")
    assert "no OpenCL device was found; run `lowpcl doctor`" in message


def test_a_choice_of_device_that_does_not_exist():
    assert "PYOPENCL_CTX is 'absent'" in refusal(None, PYOPENCL_CTX="absent")


def test_no_linker(wheel, tmp_path):
    message = refusal(PATH=tmp_path, POCL_CACHE_DIR=tmp_path)
    assert "there is no `ld` on the PATH" in message and "apt install gcc" in message


def test_a_linker_without_its_libraries(wheel, tmp_path):
    (tmp_path / "ld").write_text("#!/bin/sh\necho 'ld: cannot find -lc' >&2\nexit 1\n")
    (tmp_path / "ld").chmod(0o755)
    assert "cannot find -lc" in refusal(PATH=tmp_path, POCL_CACHE_DIR=tmp_path)


def test_an_unwritable_driver_cache(pocl_device, unwritable):
    message = refusal("cpu", POCL_CACHE_DIR=unwritable)
    assert f"cannot write to its cache, {unwritable}; set POCL_CACHE_DIR" in message


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_a_driver_cache_that_cannot_grow(pocl_device, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    message = refusal(first=limit, POCL_CACHE_DIR=tmp_path)
    assert f"{tmp_path}, cannot grow (File too large); make room" in message


def test_an_unwritable_pyopencl_cache(warm_cache, unwritable):
    environment = caches_in(warm_cache) | {"XDG_CACHE_HOME": unwritable}
    assert "set PYOPENCL_NO_CACHE=1" in refusal(**environment)
    children.run(SUM, **environment | {"PYOPENCL_NO_CACHE": 1})


def damage(cache, pattern, how):
    files = list(cache.rglob(pattern))
    assert files
    for file in files:
        file.write_bytes(how(file.read_bytes()))


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 8 * 4],
    "zeroed": lambda data: bytes(len(data)),
}


@pytest.mark.parametrize("pattern", ["*.so", "program.bc"])
def test_a_damaged_driver_cache_is_rebuilt(warm_cache, tmp_path, pattern):
    cache = shutil.copytree(warm_cache, tmp_path / "a [copy]")
    damage(cache / "pocl", pattern, DAMAGE["cut short"])
    foreign = cache / "pocl" / "AB" / "CDEF" / "program.bc"
    foreign.parent.mkdir(parents=True)
    foreign.touch()
    children.run(SUM, **caches_in(cache))
    assert foreign.exists()  # damaged too, but another program's


@pytest.mark.parametrize("how", [None, *DAMAGE])
def test_only_damaged_files_leave_the_driver_cache(warm_cache, tmp_path, monkeypatch, how):
    cache = shutil.copytree(warm_cache / "pocl", tmp_path / "pocl")
    (cache / "notes.so").write_text("not PoCL's")
    built = {*cache.glob("*/*/program.bc"), *cache.glob("*/*/*/*/*.so")}
    before = set(cache.rglob("*"))
    assert len(built) >= 2
    for file in built if how else ():
        damage(file.parent, file.name, DAMAGE[how])
    monkeypatch.setenv("POCL_CACHE_DIR", str(cache))
    assert doctor.repair_all_entries() == (len(built) if how else 0)
    assert before - set(cache.rglob("*")) == (built if how else set())


def test_a_damaged_pyopencl_cache(warm_cache, tmp_path):
    cache = shutil.copytree(warm_cache, tmp_path / "copy")
    damage(cache, "*.sqlite", lambda data: data[:100])
    assert "delete the folder pytools" in refusal(**caches_in(cache))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("choice", [{}, {"POCL_AFFINITY": 0}], ids=["default", "declined"])
def test_pocl_threads_get_a_core_each(choice):
    if not current_target().features.shares_host_memory:
        pytest.skip("the device is not PoCL's")
    if not 1 < len(os.sched_getaffinity(0)) == os.cpu_count():
        pytest.skip("this process may not use all of several cores")
    output = children.run(
        """
        before = dict(os.environ)
        lowpcl.row_sums(np.int8([[1]]))
        assert os.environ.get("POCL_AFFINITY") == before.get("POCL_AFFINITY")
        allowed = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
        print(len({min(cores) for cores in allowed if len(cores) == 1}))
        """,
        **choice,
    )
    assert (int(output) > 1) == (not choice)


def test_the_command_in_a_clone_that_is_not_installed(tmp_path):
    installed = [Path(entry) for entry in sys.path if any(Path(entry).glob("*.dist-info"))]
    for folder in installed:
        for package in folder.iterdir():
            if "lowpcl" not in package.name and not (tmp_path / package.name).exists():
                (tmp_path / package.name).symlink_to(package)
    command = [sys.executable, "-S", "-m", "lowpcl", "--version"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    clone = tmp_path / "clone"
    for folder in ("lowpcl", "kernels", "notebooks"):  # without what an install leaves in a clone
        shutil.copytree(Path(__file__).parents[2] / folder, clone / folder)
    assert b"(not installed)" in subprocess.check_output(command, cwd=clone, env=environment)


def test_python_started_in_a_clone_after_a_plain_install():
    children.run(f"""
        import sys
        sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
        for name in [name for name in sys.modules if name.startswith("lowpcl")]:
            del sys.modules[name]
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        import lowpcl
        assert lowpcl.row_sums(np.int8([[1, 2]])).tolist() == [3]
    """)


@pytest.mark.parametrize(
    ("guess", "sets", "expected"),
    [
        ("generic", {"avx2", "avx512"}, "skx"),
        ("generic", {"avx2"}, "haswell"),
        ("generic", set(), "x86-64"),
        ("znver3", {"avx2", "avx512"}, "skx"),  # a Zen 4
        ("znver3", {"avx2"}, None),
        ("skylake-avx512", {"avx2", "avx512"}, None),
    ],
)
def test_only_a_misjudged_processor_is_renamed(guess, sets, expected):
    assert pocl._better_name(guess, sets) == expected


@pytest.mark.parametrize("name", ["znver3", "skylake-avx512"])
def test_the_whole_name_of_the_processor_is_read(monkeypatch, name):
    guesses, device = [], Mock(version=f"PoCL HSTR: pthread-x86_64-unknown-linux-gnu-{name}")
    device.platform.version = pocl.WHEEL
    monkeypatch.setattr(pocl, "_better_name", lambda guess, _: guesses.append(guess))
    assert pocl.name_the_processor(device) and guesses == [name]


MISJUDGED = "from lowpcl.opencl.drivers import pocl; pocl._better_name = lambda *_: 'new'\n"


def test_the_new_name_reaches_the_real_compiler(wheel):
    """With a wrong offset, the compiler would get the old name."""
    code = f"""
        with pytest.raises(lowpcl.DeviceError, match="unknown target CPU 'new'"):
            {SUM}
    """
    children.run(MISJUDGED + textwrap.dedent(code))


def test_the_new_name_can_be_declined(wheel):
    assert "LOWPCL_PATCH_POCL=0 forbids" in refusal(first=MISJUDGED, LOWPCL_PATCH_POCL=0)


@pytest.mark.parametrize("listed_first", [True, False])
def test_a_kernel_of_the_user_runs_first(listed_first):
    output = children.run(f"""
        import pyopencl as cl, pyopencl.array
        from lowpcl.opencl.drivers import features, pocl
        if {listed_first}:
            lowpcl.devices()
        drivers = [platform for platform in cl.get_platforms() if features.is_pocl(platform)]
        if drivers and ({listed_first} or "generic" not in drivers[0].get_devices()[0].version):
            queue = cl.CommandQueue(cl.Context(drivers[0].get_devices()[:1]))
            assert not pocl.loaded_kernels()
            assert (cl.array.to_device(queue, np.int32([1])) + 1).get() == 2
            assert pocl.loaded_kernels()
            lowpcl.use_device(queue)
        x = np.arange(-64, 64, dtype=np.float32)
        try:
            assert np.array_equal(lowpcl.quantize(x, lowpcl.QParams(1.0, 0, np.int8)).values, x)
        except lowpcl.DeviceError as error:
            print(error)
    """)
    assert not output or ("restart Python" in output and not listed_first)
