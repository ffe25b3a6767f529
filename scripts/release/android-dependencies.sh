#!/bin/sh
# Builds into FOLDER the dependencies that have no Android wheel on PyPI and no Termux package.
# CIBW_BUILD and CIBW_ARCHS choose the Python and the processor. It needs Rust and Android's SDK.
set -eu

[ $# = 1 ] || { echo "Usage: android-dependencies.sh FOLDER" >&2; exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each pydantic needs one exact pydantic-core, which may not be the newest.
pip install --quiet --upgrade pydantic
version=$(python -c 'import pydantic_core; print(pydantic_core.__version__)')
pip download --no-deps --no-binary pydantic-core --dest "$work" "pydantic-core==$version"
cibuildwheel --platform android --output-dir "$1" "$work"/pydantic_core-*.tar.gz

# gguf imports PyYAML, which without libyaml is pure Python.
PYYAML_FORCE_LIBYAML=0 pip wheel --no-cache-dir --no-deps --no-binary pyyaml --wheel-dir "$1" pyyaml
