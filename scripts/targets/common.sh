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
