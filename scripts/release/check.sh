#!/bin/sh
# Installs the release in FOLDER for this user as `curl | sh` would, with no compiler, and tries it.
# MODEL is the tests' parrot-chat stand-in, which always tells of a fox.
set -eu

[ $# = 2 ] || { echo "Usage: check.sh FOLDER MODEL" >&2; exit 1; }
PATH=$HOME/.local/bin:$PATH

CC=false CXX=false RUSTC=false sh -s -- --release "$1" <"$1/install.sh"
python=$(dirname "$(readlink "$(command -v keepwarm)")")/python
"$python" -I -c 'import numpy, PIL.Image, yaml'
keepwarm chat "$2" "Tell me of foxes." </dev/null | grep "A fox"
"$python" -I "$(dirname "$0")/resume.py" "$2"
keepwarm doctor
