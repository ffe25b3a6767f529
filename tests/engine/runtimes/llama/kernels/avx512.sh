#!/bin/sh
# Runs the matrix kernel's tests on its AVX-512 code, without and with VNNI, on a CPU that has only
# AVX2. SIMDe 0.8 or later stands in for the instructions. Needs `make test` to have run.
# Usage: tests/engine/runtimes/llama/kernels/avx512.sh FOLDER_THAT_HOLDS_simde/
set -eu
simde=$(cd "$1" && pwd)
cd "$(dirname "$0")/../../../../.."
here=$PWD/tests/engine/runtimes/llama/kernels build=$PWD/build/avx512

for vnni in "" -DKEEPWARM_VNNI=1; do
    cmake -S "$here" -B "$build" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
        -DBUILD_SHARED_LIBS=OFF -DGGML_OPENMP=OFF -DGGML_NATIVE=OFF \
        -DMATMUL_OPTIONS="-O1;-Wno-psabi;-isystem$simde;-include$here/avx512.h;$vnni"
    cmake --build "$build" --target run_op
    KEEPWARM_TEST_RUN_OP="'$build/run_op'" .venv/bin/python -m pytest -q "$here/test_matmul.py"
done
