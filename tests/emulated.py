"""The runtimes of boards, live: under QEMU, or from an older wheel.

scripts/targets/boards.sh sets them up. A job is a file and its calls, each a list of inputs.
Its answer is a list of outputs for each call, or else the runtime's refusal as a string.
"""

import os
import pickle
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import data_path

WORKER = Path(__file__).with_name("emulated_worker.py")
# QEMU's name, and what /proc/cpuinfo says there: the part, and the features that kernels look for.
A76 = ("cortex-a76", "0xd0b", "fp asimd fphp asimdhp asimdrdm asimddp")
A72 = ("cortex-a72", "0xd08", "fp asimd")
A53 = ("cortex-a53", "0xd03", "fp asimd")


def require_boards():
    if not (folder := os.environ.get("LOWPCL_BOARDS")):
        pytest.skip("run this through scripts/targets/boards.sh")
    return Path(folder)


def _ask_worker(command, path, runtime, jobs):
    done = subprocess.run(
        [*command, WORKER, runtime],
        input=pickle.dumps(jobs),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(path), "OPENBLAS_NUM_THREADS": "1"},
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return pickle.loads(done.stdout)


def _pretend(root, core):
    """The runtimes choose kernels by these files, for which QEMU would show the host's."""
    _, part, features = core
    lines = {"processor": 0, "Features": features, "CPU implementer": "0x41"}
    lines |= {"CPU architecture": 8, "CPU variant": "0x0", "CPU part": part, "CPU revision": 1}
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text("".join(f"{k}\t: {v}\n" for k, v in lines.items()) + "\n")
    (folder := root / "sys/devices/system/cpu").mkdir(parents=True)
    for name in ("possible", "present", "online"):
        (folder / name).write_text("0\n")


def on_aarch64(core, runtime, jobs):
    with tempfile.TemporaryDirectory() as folder:
        root, system = Path(folder), require_boards() / "root"
        for name in ("lib", "usr"):
            (root / name).symlink_to(system / name)
        _pretend(root, core)
        command = ["qemu-aarch64", "-cpu", core[0], "-L", root, system / "usr/bin/python3"]
        return _ask_worker(command, require_boards() / "site", runtime, jobs)


def on_older_micro(date, jobs):
    return _ask_worker([sys.executable], require_boards() / f"micro-{date}", "tflite-micro", jobs)


def _records(data):
    """For each call, the bytes of each result by its tensor's index."""
    calls, at = [{}], 0
    while at < len(data):
        index, size = struct.unpack_from("<ii", data, at)
        if index < 0:
            calls.append({})
        else:
            calls[-1][index] = data[at + 8 : at + 8 + size]
        at += 8 + size
    return calls[:-1]


def on_cortex_m(firmware, data, calls):
    """The results of all layers, as `_records` gives them."""
    image = data_path(f"firmware/{firmware}.elf")
    machine = "mps3-an547" if firmware == "m55" else "mps2-an386"
    silent = ["-display", "none", "-nic", "none", "-serial", "none", "-monitor", "none"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.tflite").write_bytes(data)
        inputs = (np.ascontiguousarray(x).tobytes() for call in calls for x in call)
        Path(folder, "in.bin").write_bytes(b"".join(inputs))
        command = ["qemu-system-arm", "-M", machine, *silent, "-semihosting", "-kernel", image]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300, check=False)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return _records(Path(folder, "out.bin").read_bytes())
