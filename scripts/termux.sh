#!/bin/sh
# install.sh under its earlier name, which is for Termux only.
command -v termux-wake-lock >/dev/null || {
    echo "This script is for Termux on Android. Elsewhere, use scripts/install.sh or 'make install'." >&2
    exit 1
}
exec sh "$(dirname "$0")/install.sh" "$@"
