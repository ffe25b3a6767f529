# The real thing, wherever GitHub has it. test.yml has the whole suite, on x86-64 Linux.
name: platforms

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: platforms-${{ github.ref }}
  cancel-in-progress: true

jobs:
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make install
      - name: Chat, kill and resume, on the default backend and on the CPU
        run: |
          .venv/bin/keepwarm doctor
          .venv/bin/python -m tests.standins build parrot-chat
          .venv/bin/python scripts/release/resume.py build/parrot-chat.gguf
          KEEPWARM_BACKEND=cpu .venv/bin/python scripts/release/resume.py build/parrot-chat.gguf
      - run: make check

  termux:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Android's C library calls personality(), which Docker's default profile refuses.
      - name: Compile, chat, kill, resume and check in Termux's image
        run: |
          docker run --rm --security-opt seccomp=unconfined --volume "$PWD:/checkout:ro" \
            termux/termux-docker:aarch64 \
            sh -c 'cp -a /checkout "$HOME" && sh "$HOME/checkout/tests/platforms/termux.sh"'

  arm:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 120
    defaults:
      run:
        shell: bash # with pipefail
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make install && .venv/bin/pip install hypothesis openai psutil pytest
      - name: Test the kernels
        run: .venv/bin/python -m pytest tests/engine/runtimes/llama/kernels
      - name: Build the pinned llama-server, without our patches
        run: |
          mkdir build/stock
          tar --extract --file build/downloads/*/*.tar.gz --directory build/stock --strip-components 1
          cmake -S build/stock/vendor/llama.cpp -B build/stock/build -DCMAKE_BUILD_TYPE=Release \
            -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF
          cmake --build build/stock/build --target llama-server --parallel "$(nproc)"
      # A runner is shared, so the table is for reading, and no figure in it fails the job.
      - name: Race
        run: |
          mkdir build/race
          .venv/bin/python -m bench.standins build/race qwen3-1.7b-{Q4_0,Q4_K,Q8_0} qwen3.5-0.8b-Q4_K
          .venv/bin/python -m bench.race build/race/*.gguf --run turn --flags '--context 4096 --no-drafts' \
            --peer "llama-server=$PWD/build/stock/build/bin/llama-server -m {model} --port {port} -c 4096 -t $(nproc)" |
            tee --append "$GITHUB_STEP_SUMMARY"
          printf '\n%s\n' "$(lscpu | grep 'Model name')" >>"$GITHUB_STEP_SUMMARY"
