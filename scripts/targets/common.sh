# Shared by the scripts beside it. Each sets up one target in .targets/ on first use, and then
# runs Python there with its own arguments. None registers a driver with the system.
set -euo pipefail
python=${PYTHON:-python3}
export PIP_DISABLE_PIP_VERSION_CHECK=1
clone=$(realpath "$(dirname "$0")/../..")
home=$clone/.targets/$(basename "$0" .sh)
mkdir -p "$home"

apt_as_root() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -y -qq --no-install-recommends -o Acquire::Retries=3 "$@" >/dev/null
}

# Debian's AArch64 packages, with all that they depend on, into $home/root.
unpack_arm_root() {
    rm -rf "$home/apt" "$home/root" # what an interrupted set-up left
    # With lists and a status of its own, apt takes this for an Arm machine with nothing installed.
    mkdir -p "$home"/apt/{lists,archives}/partial "$home/root"
    touch "$home/apt/status"
    local apt=(apt-get -y -qq --no-install-recommends -o Acquire::Retries=3
        -o APT::Sandbox::User=root -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$home/apt" -o Dir::State::status="$home/apt/status"
        -o Dir::Cache="$home/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only "$@"
    printf '%s\0' "$home"/apt/archives/*.deb |
        xargs -0 -P 2 -I {} dpkg-deb --extract {} "$home/root"
    rm -r "$home/apt"
    "$python" -m compileall -qq -j 0 "$home"/root/usr/lib/python3.* || true # emulated, this is slow
}

# Wheels for that root's Python, into $home/site.
install_arm_wheels() {
    "$python" -m pip install --quiet --upgrade --target "$home/site" --only-binary :all: \
        --python-version "$(readlink "$home/root/usr/bin/python3" | tr -d a-z)" \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
        --platform manylinux2014_aarch64 "$@"
}
