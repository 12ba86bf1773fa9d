#!/usr/bin/env bash
# What the tests of boards' presets run: QEMU, the AArch64 builds of LiteRT and ONNX Runtime, and two
# older TFLite Micros. Needs Debian on x86-64. Python itself runs natively, and starts the emulator.
. "$(dirname "$0")/common.sh"

if [ ! -e "$home/ready" ]; then
    apt_as_root update
    apt_as_root install qemu-user qemu-system-arm
    unpack_arm_root python3-minimal libpython3-stdlib libstdc++6
    install_arm_wheels numpy flatbuffers ai-edge-litert==2.4.1 onnxruntime==1.32.0 --no-deps
    install=("$python" -m pip install --quiet --upgrade --no-deps --target)
    "${install[@]}" "$home/micro-2026-02" tflite-micro==0.dev20260203175027
    # The wheels of August do not load in Python 3.11. This one still has their arithmetic.
    "${install[@]}" "$home/micro-2026-08" tflite-micro==0.dev20261002031052
    touch "$home/ready"
fi

export LOWPCL_BOARDS=$home
exec "$python" "$@"
