#!/usr/bin/env bash
# Python with Intel's CPU runtime as the default device. It is proprietary, and takes 800 MB.
. "$(dirname "$0")/common.sh"

if [ ! -e "$home/ready" ]; then
    "$python" -m pip install --quiet --ignore-installed --prefix "$home" \
        intel-opencl-rt==2026.2.1 intel-cmplr-lib-rt==2026.2.1
    touch "$home/ready"
fi

mkdir -p "$home/vendors"
echo "$home/lib/libintelocl.so" >"$home/vendors/intel.icd"
export OCL_ICD_VENDORS=$home/vendors LD_LIBRARY_PATH=$home/lib PYOPENCL_CTX=intel
exec "$python" "$@"
