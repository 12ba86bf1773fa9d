#!/usr/bin/env bash
# Debian's Python and PoCL for AArch64, under QEMU. Needs Debian. ARM_CPU chooses the processor.
. "$(dirname "$0")/common.sh"
root=$home/root

if [ ! -e "$home/ready" ]; then
    apt_as_root update
    apt_as_root install qemu-user binutils-aarch64-linux-gnu
    unpack_arm_root python3 pocl-opencl-icd libc6-dev libgcc-12-dev
    install_arm_wheels numpy pyopencl pytest tflite flatbuffers tqdm
    touch "$home/ready"
fi

# PoCL links each kernel with the first `ld` that it finds, which has to run on this machine.
libraries=lib/aarch64-linux-gnu
mkdir -p "$home/linker"
cat >"$home/linker/ld" <<END
#!/bin/sh
exec aarch64-linux-gnu-ld --sysroot="$root" -L"$root/$libraries" -L"$root/usr/$libraries" \\
    -L"$(echo "$root"/usr/lib/gcc/aarch64-linux-gnu/*)" "\$@"
END
chmod +x "$home/linker/ld"
export COMPILER_PATH=$home/linker PYTHONPATH=$home/site:$clone XDG_CACHE_HOME=$home/cache
export LD_LIBRARY_PATH=$root/usr/$libraries # PoCL finds its files from where it was loaded
unset PYOPENCL_CTX
exec qemu-aarch64 -cpu "${ARM_CPU:-neoverse-n1}" -L "$root" "$root/usr/bin/python3" "$@"
