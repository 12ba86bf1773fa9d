"""One kernel to a build, options that say when they are missing, and sizes as arguments."""

import pytest
from opencl import building
from opencl.cases_kernels import ASSEMBLY
from opencl.simulated import simulate
from support import (
    current_target,
    declared_kernels,
    deferred,
    random_operand,
    random_stage,
    require_oclgrind,
)

from lowpcl.opencl.products.dispatch import strategy_names


@pytest.mark.sweep
@pytest.mark.parametrize("folder", declared_kernels())
def test_portable_kernels(folder):
    require_oclgrind()
    checked = simulate(building.check_folder, folder).result
    assert checked == declared_kernels()[folder] - {f"mm_{name}" for name in ASSEMBLY}


@pytest.mark.parametrize("name", ASSEMBLY)
def test_tuned_kernels(name, rng):
    if name not in strategy_names(current_target().features):
        pytest.skip("the device cannot run this strategy")
    calls = []
    for m, n, k in [(1, 1, 1), (9, 70, 64), (16, 300, 131)]:
        a, b = random_operand(rng, (m, k), "int8", 0), random_operand(rng, (k, n), "int8", 1)
        stage = random_stage(rng, "double", None if m == 9 else n)
        calls.append(deferred("matmul", a, b, stage=stage, strategy=name))
    launches = building.check_builds_are_shared(calls)
    (product,) = (launch for launch in launches if launch.kernel == f"mm_{name}")
    building.check_guard_and_options(product)
