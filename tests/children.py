"""Running code in a fresh Python, for faults that could hang or abort the one that tests."""

import os
import subprocess
import sys
import textwrap


def start(code, **environment):
    imports = "import os, numpy as np, lowpcl\n"
    if "pytest" in code:  # which is slow to import
        imports += "import pytest\n"
    return subprocess.Popen(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", imports + textwrap.dedent(code)],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(sys.path)}
        | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(child):
    """What the child printed. It must end by itself, and well."""
    try:
        output, _ = child.communicate(timeout=300)
    finally:
        child.kill()
    assert child.returncode == 0, output
    return output


def run(code, **environment):
    return finish(start(code, **environment))
