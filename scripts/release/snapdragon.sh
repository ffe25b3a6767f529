#!/bin/sh
# Builds into FOLDER the OpenCL and Hexagon backends for Android, and the libraries that the NPU runs.
# Run it from the checkout, in ghcr.io/snapdragon-toolchain/arm64-android, which has the three SDKs.
set -eu

[ $# = 1 ] || { echo "Usage: snapdragon.sh FOLDER" >&2; exit 1; }
build=build/snapdragon
python3 -m venv $build/venv
$build/venv/bin/pip install --quiet scikit-build-core patch-ng

# As llama.cpp's preset arm64-android-snapdragon, but for an older processor: any phone may load these.
flags="-march=armv8.2-a+fp16+dotprod -fvectorize -fno-finite-math-only -D_GNU_SOURCE"
# Each library hides its copy of libc++. Otherwise the backends would take theirs from libggml-base,
# which in the wheel is built with an older NDK.
linking=-Wl,--exclude-libs,ALL
cmake -S . -B $build -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_TOOLCHAIN_FILE="$ANDROID_NDK_ROOT/build/cmake/android.toolchain.cmake" \
    -DANDROID_ABI=arm64-v8a -DANDROID_PLATFORM=android-34 \
    -DCMAKE_C_FLAGS="$flags" -DCMAKE_CXX_FLAGS="$flags" \
    -DCMAKE_SHARED_LINKER_FLAGS=$linking -DCMAKE_MODULE_LINKER_FLAGS=$linking \
    -DCMAKE_PREFIX_PATH="${OPENCL_SDK_ROOT:-}" -DGGML_HEXAGON=ON -DGGML_OPENCL=ON -DGGML_RPC=OFF \
    -DPython_EXECUTABLE="$PWD/$build/venv/bin/python" -DSKBUILD_METADATA_DIR=metadata
cmake --build $build
cmake --install $build --component keepwarm --strip --prefix "$PWD/$build/installed"

mkdir -p "$1"
libraries=$build/installed/keepwarm/engine/runtimes/llama/_native/lib
cp $libraries/libggml-opencl.so $libraries/libggml-hexagon.so $libraries/libggml-htp-*.so "$1"
