#!/bin/sh
# Puts into FOLDER what compiles the Vulkan backend, from conda-forge. It needs micromamba.
set -eu

[ $# = 1 ] || { echo "Usage: vulkan-sdk.sh FOLDER" >&2; exit 1; }
# An older optimizer refuses the FP4 shaders that this compiler writes.
micromamba create --quiet --yes --prefix "$1" --channel conda-forge \
    shaderc 'spirv-tools>=2026.3' libvulkan-headers libvulkan-loader
# Any version will do. The one that spirv-tools asks for is not always published.
micromamba install --quiet --yes --prefix "$1" --channel conda-forge --no-deps spirv-headers
