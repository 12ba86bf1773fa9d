"""Checks on how kernels are built, for whichever device is the default."""

import re

import pytest
from opencl.cases_kernels import groups
from opencl.simulated import pose_as
from support import current_target, declared_kernels

import lowpcl
from lowpcl.opencl.errors import BuildError
from lowpcl.opencl.runtime.builds import build


def _kind(launch):
    """A runtime may round leftovers by another rule, which only some shapes then need."""
    return launch.kernel, *(option for option in launch.options if "ROUNDING" in option)


def check_builds_are_shared(calls):
    """Once a kernel has run, other shapes and scales use the same build. Returns its launches."""
    first = {}
    for call in calls:
        with lowpcl.launches() as record:
            call(lowpcl)
        seen = {_kind(launch) for launch in first.values()}
        for launch in record:
            if _kind(launch) in seen:
                assert launch.options in first and not launch.built, str(launch)
            first.setdefault(launch.options, launch)
    return list(first.values())


def check_guard_and_options(launch):
    target, (guard, *options) = current_target(), launch.options

    def kernels_built(*options):
        program = build(target.context, target.device, launch.source, options)
        return [kernel.function_name for kernel in program.all_kernels()]

    assert guard == f"-D{launch.kernel.upper()}"
    assert kernels_built(guard, *options) == [launch.kernel]
    assert build(target.context, target.device, launch.source, options).num_kernels == 0
    unreadable = []
    for option in (option for option in options if re.match(r"-D\w+=", option)):
        try:
            kernels_built(guard, *(other for other in options if other != option))
            first_error = "it builds"
        except BuildError as error:
            first_error = re.search("error:.*", str(error))[0]
        if not re.search(rf"build with .*{option.partition('=')[0]}\b", first_error):
            unreadable.append(f"{launch.kernel} without {option}: {first_error}")
    assert not unreadable, unreadable


def check_is_opencl_1_2(launch):
    """Clang accepts extensions, such as variadic macros, that other compilers refuse."""
    target, options = current_target(), [x for x in launch.options if x != "-w"]
    options += ["-cl-std=CL1.2"]
    strict = '#pragma clang diagnostic error "-Wpedantic"\n'
    build(target.context, target.device, strict + launch.source, options)
    with pytest.raises(BuildError, match="variadic"):  # the control
        build(target.context, target.device, strict + "#define F(...)\n", options)


def check_folder(folder):
    """In Oclgrind's process, whose builds are ten times quicker. Returns the kernels checked."""
    pose_as(gpu=False)
    launches = {}
    for calls in groups(folder, gpu=False).values():
        assert len(calls) > 1
        for launch in check_builds_are_shared([*calls[:2], *calls[2:][-2:]]):
            launches.setdefault(launch.kernel, launch)
    checked = declared_kernels()[folder] & set(launches)
    for name in checked:
        check_guard_and_options(launches[name])
        check_is_opencl_1_2(launches[name])
    return checked
