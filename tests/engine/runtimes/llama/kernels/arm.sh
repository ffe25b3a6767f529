#!/bin/sh
# Runs the kernel tests on emulated Arm CPUs. Needs `make test` to have run, and on Debian:
#     apt install g++-aarch64-linux-gnu qemu-user
# Usage: [CLANG=clang] tests/engine/runtimes/llama/kernels/arm.sh [neon] [dotprod] [i8mm]
# CLANG names a clang to build with in place of GCC. Android's compiler is clang.
set -eu
cd "$(dirname "$0")/../../../../.."
[ $# -gt 0 ] || set -- neon dotprod i8mm
cc=aarch64-linux-gnu-gcc cxx=aarch64-linux-gnu-g++
if [ -n "${CLANG:-}" ]; then
    cc="$CLANG --target=aarch64-linux-gnu"
    cxx="$cc --driver-mode=g++"
fi

for variant; do
    case $variant in
        neon)    arch=armv8-a                     cpu=cortex-a53 ;;
        dotprod) arch=armv8.2-a+dotprod+fp16      cpu=cortex-a76 ;;
        i8mm)    arch=armv8.6-a+dotprod+fp16+i8mm cpu=max ;;
        *)       echo "Unknown variant $variant: choose neon, dotprod or i8mm." >&2; exit 2 ;;
    esac
    build=$PWD/build/arm-$variant${CLANG:+-clang}
    CC=$cc CXX=$cxx cmake -S tests/engine/runtimes/llama/kernels -B "$build" --log-level=WARNING \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_EXE_LINKER_FLAGS=-static \
        -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
        -DBUILD_SHARED_LIBS=OFF -DGGML_OPENMP=OFF -DGGML_NATIVE=OFF -DGGML_CPU_ARM_ARCH=$arch
    cmake --build "$build" --target run_op
    KEEPWARM_TEST_RUN_OP="qemu-aarch64 -cpu $cpu '$build/run_op'" .venv/bin/python -m pytest -q tests/engine/runtimes/llama/kernels
done
