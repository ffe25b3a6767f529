#!/bin/sh
# Runs the kernel tests on emulated Arm CPUs. Needs `make test` to have run, and on Debian:
#     apt install g++-aarch64-linux-gnu qemu-user
# Usage: tests/engine/runtimes/llama/kernels/arm.sh [neon] [dotprod] [i8mm]
set -eu
cd "$(dirname "$0")/../../../../.."
[ $# -gt 0 ] || set -- neon dotprod i8mm

for variant; do
    case $variant in
        neon)    arch=armv8-a                     cpu=cortex-a53 ;;
        dotprod) arch=armv8.2-a+dotprod+fp16      cpu=cortex-a76 ;;
        i8mm)    arch=armv8.6-a+dotprod+fp16+i8mm cpu=max ;;
        *)       echo "Unknown variant $variant: choose neon, dotprod or i8mm." >&2; exit 2 ;;
    esac
    build=$PWD/build/arm-$variant
    cmake -S tests/engine/runtimes/llama/kernels -B "$build" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_EXE_LINKER_FLAGS=-static \
        -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
        -DBUILD_SHARED_LIBS=OFF -DGGML_OPENMP=OFF -DGGML_NATIVE=OFF -DGGML_CPU_ARM_ARCH=$arch
    cmake --build "$build" --target run_op
    KEEPWARM_TEST_RUN_OP="qemu-aarch64 -cpu $cpu '$build/run_op'" .venv/bin/python -m pytest -q tests/engine/runtimes/llama/kernels
done
