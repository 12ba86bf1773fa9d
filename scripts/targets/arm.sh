#!/usr/bin/env bash
# Debian's Python and PoCL for AArch64, under QEMU. Needs Debian. ARM_CPU chooses the processor.
. "$(dirname "$0")/common.sh"
root=$home/root

if [ ! -e "$home/ready" ]; then
    apt_as_root update
    apt_as_root install qemu-user binutils-aarch64-linux-gnu
    rm -rf "$home/apt" "$root" # what an interrupted set-up left
    # With lists and a status of its own, apt takes this for an Arm machine with nothing installed.
    mkdir -p "$home"/apt/{lists,archives}/partial "$root"
    touch "$home/apt/status"
    apt=(apt-get -y -qq --no-install-recommends -o Acquire::Retries=3 -o APT::Sandbox::User=root
        -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$home/apt"
        -o Dir::State::status="$home/apt/status" -o Dir::Cache="$home/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only python3 pocl-opencl-icd libc6-dev libgcc-12-dev
    printf '%s\0' "$home"/apt/archives/*.deb | xargs -0 -P 2 -I {} dpkg-deb --extract {} "$root"
    rm -r "$home/apt"
    "$python" -m pip install --quiet --upgrade --target "$home/site" --only-binary :all: \
        --python-version "$(readlink "$root/usr/bin/python3" | tr -d a-z)" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        numpy pyopencl pytest tflite flatbuffers tqdm
    "$python" -m compileall -qq -j 0 "$root"/usr/lib/python3.* || true # emulated, this is slow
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
