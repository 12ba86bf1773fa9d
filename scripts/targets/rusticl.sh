#!/usr/bin/env bash
# Python with Mesa's rusticl, on its software rasteriser, as the default device. Needs Debian.
. "$(dirname "$0")/common.sh"

if [ ! -e "$home/ready" ]; then
    apt_as_root update
    # Installing the package would register it. What it depends on must be at its usual paths.
    (cd "$home" && rm -f ./*.deb && apt-get download -qq -o APT::Sandbox::User=root mesa-opencl-icd)
    apt_as_root satisfy "$(dpkg-deb --field "$home"/*.deb Depends)"
    dpkg-deb --extract "$home"/*.deb "$home"
    touch "$home/ready"
fi

mkdir -p "$home/vendors"
ls "$home"/usr/lib/*/libRusticlOpenCL.so.1 >"$home/vendors/rusticl.icd"
export OCL_ICD_VENDORS=$home/vendors LP_CL=1 RUSTICL_ENABLE=llvmpipe PYOPENCL_CTX=rusticl
exec "$python" "$@"
