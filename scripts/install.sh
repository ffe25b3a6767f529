#!/bin/sh
# Installs keepwarm for this user on Linux, macOS or Termux. Run it again to update.
# Nothing runs before the last line, so a download that is cut short does nothing.
set -eu

own_release="" # scripts/release/assemble.sh fills this in, in a release's copy
source_archive=keepwarm-source.tar.gz
usage="Usage: install.sh [--release PLACE] [--compile] [--service]

  --release PLACE  the URL or folder of a release's files; also KEEPWARM_RELEASE
  --compile        compile keepwarm even if there is a wheel for this machine
  --service        also keep the server running, as 'keepwarm service install' does"

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

in_termux() {
    [ -n "${PREFIX:-}" ] && has termux-wake-lock
}

read_options() {
    release=${KEEPWARM_RELEASE:-$own_release} compile=false service=false
    while [ $# -gt 0 ]; do
        case $1 in
            --release) [ -n "${2:-}" ] || fail "$usage"; release=$2; shift ;;
            --release=?*) release=${1#*=} ;;
            --compile) compile=true ;;
            --service) service=true ;;
            -h | --help) echo "$usage"; exit ;;
            *) fail "$usage" ;;
        esac
        shift
    done
}

find_checkout() {
    checkout=""
    if [ -f "$0" ] && [ -f "$(dirname "$0")/../vendor/fetch.py" ]; then
        checkout=$(CDPATH="" cd "$(dirname "$0")/.." && pwd -P)
    fi
    [ -n "$release$checkout" ] ||
        fail "Name a release with --release URL or --release FOLDER, or run this from a checkout."
}

# Where GitHub keeps the latest release of the checkout's origin. Empty for any other origin.
release_of_origin() {
    [ -e "$checkout/.git" ] || return 0 # git would answer for a repository around it
    git -C "$checkout" remote get-url origin 2>/dev/null | sed -E -n \
        -e 's#(\.git)?/?$##' \
        -e 's#^([a-z]+://)?([^/]*@)?(github\.com)[:/]([^/]+/[^/]+)$#https://\3/\4/releases/latest/download#p'
}

fetch() {
    case $release in
        *://*)
            if has curl; then
                curl --fail --location --silent --show-error --retry 3 --output "$work/$1" "${release%/}/$1"
            elif has wget; then
                wget --no-verbose --output-document "$work/$1" "${release%/}/$1"
            else
                fail "Downloading a release needs curl or wget. Install one."
            fi ;;
        *) cp -- "$release/$1" "$work/$1" ;;
    esac
}

# A release that was named must be there. The origin's is a guess, so there may be none.
fetch_sums() {
    if [ -n "$release" ]; then
        fetch SHA256SUMS || fail "Could not get SHA256SUMS from $release. Check the address."
    else
        release=$(release_of_origin)
        { [ -n "$release" ] && fetch SHA256SUMS; } || : >"$work/SHA256SUMS"
    fi
}

listed_hash() {
    awk -v name="$1" '$2 == name || $2 == "*" name { print $1; exit }' "$work/SHA256SUMS"
}

fetch_checked() {
    echo "Getting $1"
    fetch "$1" || fail "Could not get $1 from $release."
    actual=$("$python" -I -c 'import hashlib, sys
print(hashlib.file_digest(sys.stdin.buffer, "sha256").hexdigest())' <"$work/$1")
    [ "$actual" = "$(listed_hash "$1")" ] ||
        fail "$1 does not match its hash in SHA256SUMS, so it was not installed. Try again, or report it."
}

# Prints the best wheel of each project in the release that this Python can run, as pip judges it.
fitting_wheels() {
    "$venv/bin/python" -I - "$work/SHA256SUMS" <<'END'
import re, sys
from pip._vendor.packaging.tags import sys_tags
from pip._vendor.packaging.utils import parse_wheel_filename

rank = {tag: -place for place, tag in enumerate(sys_tags())}
fitting = []
for name in re.findall(r"^\w{64} [ *]([\w.+-]+\.whl)$", open(sys.argv[1]).read(), re.M):
    project, version, _, tags = parse_wheel_filename(name)
    fitting += [(project, version, rank[tag], name) for tag in tags if tag in rank]
print(*{project: name for project, _, _, name in sorted(fitting)}.values())
END
}

# Sets `wheel` to ours, if there is one. Only Termux needs the others, which PyPI lacks.
fetch_wheels() {
    wheel=""
    mkdir "$work/dependencies"
    names=$(fitting_wheels)
    for name in $names; do
        case $name in
            keepwarm-*) $compile || { fetch_checked "$name"; wheel=$work/$name; } ;;
            *) ! in_termux || { fetch_checked "$name"; mv "$work/$name" "$work/dependencies"; } ;;
        esac
    done
}

# With no questions, and without what is only recommended: pip recommends clang.
run_pkg() {
    if [ -x "$PREFIX/bin/pacman" ]; then
        pkg "$@" --noconfirm
    else
        pkg "$@" -y --no-install-recommends -o Dpkg::Options::=--force-confold
    fi
}

prepare_termux() {
    case $(uname -m) in
        aarch64 | x86_64) ;;
        *) fail "This Termux is 32-bit ($(uname -m)). keepwarm needs a 64-bit phone and app." ;;
    esac
    venv=$PREFIX/opt/keepwarm bin=$PREFIX/bin python=python
    locked=true
    termux-wake-lock || true # Termux's container image has no Android to ask
    run_pkg upgrade # new packages do not run beside old libraries
    run_pkg install python python-ensurepip-wheels python-numpy python-pillow
    # The loader for the phone's own Vulkan driver. It would evict Mesa's, which a desktop may use.
    [ -e "$PREFIX/lib/libvulkan.so" ] || run_pkg install vulkan-loader-android
}

prepare_computer() {
    venv=${XDG_DATA_HOME:-$HOME/.local/share}/keepwarm/venv bin=$HOME/.local/bin
    for python in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
        [ -z "${PYTHON:-}" ] || break
    done
    fail "keepwarm needs Python 3.11 or later. Install it, or name it in PYTHON."
}

make_venv() {
    set --
    # For the numpy and Pillow of pkg, which pip would compile.
    ! in_termux || set -- --system-site-packages
    # An environment cannot move to another version of Python.
    [ "$("$venv/bin/python" -V 2>/dev/null | cut -d. -f1,2)" = "$("$python" -V | cut -d. -f1,2)" ] ||
        set -- "$@" --clear
    "$python" -m venv "$@" "$venv" ||
        fail "Could not make a Python environment in $venv. On Debian and Ubuntu: apt install python3-venv"
}

pip_install() {
    for dependency in "$work"/dependencies/*.whl; do
        [ ! -e "$dependency" ] || set -- "$@" "$dependency"
    done
    "$venv/bin/python" -I -m pip install --disable-pip-version-check --prefer-binary "$@"
}

# pydantic-core's wheel is for one version of Python, so a Termux that has moved on compiles it.
prepare_rust() {
    set -- "$work"/dependencies/pydantic_core-*.whl
    if in_termux && [ ! -e "$1" ]; then
        echo "Compiling pydantic-core, which has no wheel for this Python. Plug the phone in."
        run_pkg install clang make pkg-config rust
        # More jobs can run a phone out of memory.
        export ANDROID_API_LEVEL=24 CARGO_BUILD_JOBS="${CARGO_BUILD_JOBS:-2}"
    fi
}

install_wheel() {
    echo "Installing it and its dependencies in $venv"
    if [ -e "$venv/bin/keepwarm" ]; then
        # pip skips a wheel that has the installed version's number, though it may be another build.
        pip_install --quiet --force-reinstall --no-deps "$wheel"
    fi
    pip_install --quiet "$wheel"
}

install_from_source() {
    $compile || echo "No release has a wheel for this machine."
    if in_termux; then
        case $checkout in
            /storage/*) fail "Android runs no programs from shared storage. Move this folder under $HOME." ;;
        esac
        run_pkg install clang cmake ninja
        # -mcpu=native turns on SVE on phones that have it switched off.
        export CMAKE_ARGS="-DKEEPWARM_PORTABLE=ON ${CMAKE_ARGS:-}"
    elif [ -z "${CXX:-}" ] && ! has c++; then
        fail "Compiling keepwarm needs a C++ compiler. Install g++ or clang."
    fi
    if [ -z "$checkout" ]; then
        [ -n "$(listed_hash "$source_archive")" ] ||
            fail "$release has no source to compile. Run scripts/install.sh in a checkout."
        fetch_checked "$source_archive"
    fi
    echo "Compiling llama.cpp. This takes ten minutes on two cores, and longer on a phone."
    pip_install --verbose "${checkout:-$work/$source_archive}"
}

# HEIC photos and most recordings. Termux would have to compile it, so there it waits until needed.
add_media_extra() {
    in_termux || pip_install --quiet --only-binary=:all: "keepwarm[media]" ||
        echo "keepwarm[media] was left out. It runs without, but reads no HEIC, Opus or M4A."
}

link_command() {
    "$venv/bin/keepwarm" --version
    mkdir -p "$bin"
    ln -sf "$venv/bin/keepwarm" "$bin/keepwarm"
}

# As `keepwarm service status` exits: 0 for running, 3 for stopped.
service_status() {
    "$venv/bin/keepwarm" service status >/dev/null 2>&1 && echo 0 || echo $?
}

# A service that is there keeps its flags, and a running one takes up the new version.
update_service() {
    case $(service_status),$service in
        0,* | 3,true) "$venv/bin/keepwarm" service restart ;;
        *,true) "$venv/bin/keepwarm" service install ;;
        *) echo "To keep a server running, add --service, or run 'keepwarm service install'."; return ;;
    esac
    locked=false # the service holds the wake lock from here on
}

say_what_is_next() {
    found=$(command -v keepwarm || true)
    if [ "$found" != "$bin/keepwarm" ]; then
        [ -z "$found" ] || printf '%s\n' "Another keepwarm, $found, comes first on your PATH."
        echo "To put keepwarm on your PATH, run this, and add it to your shell's profile:"
        # shellcheck disable=SC2016
        echo '    export PATH="$HOME/.local/bin:$PATH"'
    fi
    echo "Start with 'keepwarm chat', or 'keepwarm serve --starter'."
    ! in_termux || echo "'keepwarm doctor' shows the GPU's driver, and the Android settings to change."
}

clean_up() {
    rm -rf "$work"
    if $locked && [ "$(service_status)" != 0 ]; then
        termux-wake-unlock || true
    fi
}

main() {
    read_options "$@"
    find_checkout
    locked=false
    work=$(mktemp -d)
    trap clean_up EXIT
    trap 'exit 130' INT TERM HUP
    fetch_sums
    if in_termux; then prepare_termux; else prepare_computer; fi
    make_venv
    fetch_wheels
    prepare_rust
    if [ -n "$wheel" ]; then install_wheel; else install_from_source; fi
    add_media_extra
    link_command
    update_service
    say_what_is_next
}

# Under `curl | sh`, the input is this script.
main "$@" </dev/null
