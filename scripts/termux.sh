#!/bin/sh
# Installs keepwarm in Termux from this checkout. Run it again to update, or after an interruption.
set -eu

usage="Usage: scripts/termux.sh [--service]

  --service   also keep the server running, with a wake lock, whenever Termux is"

fail() {
    echo "$1" >&2
    exit 1
}

check_the_device() {
    command -v termux-wake-lock >/dev/null ||
        fail "This script is for Termux on Android. Elsewhere, use 'make install'."
    case $(uname -m) in
        aarch64 | x86_64) ;;
        *) fail "This Termux is 32-bit ($(uname -m)). keepwarm needs a 64-bit phone and app." ;;
    esac
    case $(pwd -P) in
        /storage/*)
            fail "Android runs no programs from shared storage. Move this folder under $HOME." ;;
    esac
}

install_packages() {
    pkg upgrade # new packages do not run beside old libraries
    # pip would try to compile the last four, and it needs rust for pydantic-core.
    pkg install -y python python-ensurepip-wheels clang rust cmake ninja python-numpy python-pillow
}

install_keepwarm() {
    echo "Compiling llama.cpp and pydantic-core. The first time, this takes long: plug the phone in."
    # The build needs a pip of its own, which Termux's pip refuses to install. A venv's does not.
    python -m venv --system-site-packages "$venv"
    # Portable, because -mcpu=native turns on SVE on phones that have it switched off.
    CMAKE_ARGS="-DKEEPWARM_PORTABLE=ON ${CMAKE_ARGS:-}" \
        ANDROID_API_LEVEL=24 CARGO_BUILD_JOBS=$(python vendor/jobs.py) \
        "$venv/bin/pip" install --verbose .
    ln -sf "$venv/bin/keepwarm" "$PREFIX/bin/keepwarm"
}

# Renamed into place, because runit may run it at any moment.
write_script() {
    { echo "#!$PREFIX/bin/sh" && cat; } >"$1.new"
    chmod 700 "$1.new"
    mv "$1.new" "$1"
}

install_service() {
    pkg install -y termux-services
    mkdir -p "$service/log" "$service/control"
    ln -sf "$PREFIX/share/termux-services/svlogger" "$service/log/run"
    write_script "$service/control/d" <<'END'
# runit runs this on `sv down`, and not between a kill and the restart.
exec termux-wake-unlock
END
    write_script "$service/finish" <<'END'
# Start again at once after a kill (-1) or a stop (0). Retrying an error would drain the battery.
[ "$1" -le 0 ] || exec sleep 15
END
    write_script "$service/run" <<'END'
exec 2>&1
termux-wake-lock
cd "$HOME" && exec keepwarm serve --starter
END
    rm -f "$service/down"
}

start_service() {
    # shellcheck source=/dev/null
    . "$PREFIX/etc/profile.d/start-services.sh" # as each new session does
    for _ in $(seq 30); do
        sv term "$service" >/dev/null && sv up "$service" && return
        sleep 1
    done
    fail "keepwarm is installed, but runit has not taken up its service. Restart Termux."
}

service_is_enabled() {
    [ -e "$service/run" ] && [ ! -e "$service/down" ]
}

case $* in
    "" | --service) ;;
    -h | --help) echo "$usage" && exit ;;
    *) fail "$usage" ;;
esac
cd "$(dirname "$0")/.."
check_the_device
venv=$PREFIX/opt/keepwarm
service=$PREFIX/var/service/keepwarm

termux-wake-lock
trap 'service_is_enabled || termux-wake-unlock' EXIT
trap 'exit 130' INT
install_packages
install_keepwarm
[ "$*" != --service ] || install_service

if service_is_enabled; then
    start_service
    echo "The service is starting. Its log is $PREFIX/var/log/sv/keepwarm/current"
else
    echo "Start the server with 'keepwarm serve --starter'."
    echo "To have it restarted after a kill, run 'scripts/termux.sh --service'."
fi
echo "'keepwarm doctor' lists the Android settings to change."
