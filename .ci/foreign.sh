# What .ci/wine and .ci/aarch64 share. Both need Debian or Ubuntu on x86-64, and micromamba.
# They keep what they install in $FOREIGN_HOME, or else in a folder that lasts for one run.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
home=$(realpath -m "${FOREIGN_HOME:-$scratch}")

# Emulation is slow, and the random tests find most of their faults in the native run.
export FUZZ_EXAMPLES="${FUZZ_EXAMPLES:-5}"

# A test that hangs ends the run, with every thread's traceback.
pytest=(-m pytest -q -rfEs -p no:cacheprovider)
pytest+=(-o faulthandler_timeout=1800 -o faulthandler_exit_on_timeout=true)

install_debian_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get -qq update
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install -y --no-install-recommends "$@" >/dev/null
}

# install_python FOLDER PLATFORM
install_python() {
    [ -d "$1/conda-meta" ] || micromamba create -qy -p "$1" -c conda-forge --platform "$2" python=3.11
}

# install_wheels FOLDER PIP_ARGUMENT...: the project's dependencies and the tests' own.
install_wheels() {
    local folder=$1 wanted
    shift
    wanted=$(python3 -c '
import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
print(*project["dependencies"], sep="\n")
print("grimp", "hypothesis", "mpmath", "pytest", "pytest-xdist", "scipy", sep="\n")')
    [ "$wanted $*" = "$(cat "$folder/installed" 2>/dev/null)" ] && return
    rm -rf "$folder"
    python3 -m pip install -qq --target "$folder" --python-version 3.11 --only-binary=:all: \
        --no-warn-conflicts -r <(echo "$wanted") "$@"
    echo "$wanted $*" >"$folder/installed"
}
