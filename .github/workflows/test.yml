name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y ccache runit
      # Objects are compiled with -march=native, and the runners' processors differ.
      - name: Identify the processor
        id: cpu
        run: echo "id=$(c++ -march=native -Q --help=target | sha256sum | cut -c1-16)" >>"$GITHUB_OUTPUT"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ steps.cpu.outputs.id }}-${{ hashFiles('**/CMakeLists.txt', 'cmake/*', 'patches/*', 'vendor/*/pin.toml', 'engine/**/*.cpp', 'engine/**/*.h') }}
          restore-keys: ccache-${{ steps.cpu.outputs.id }}-
      - uses: actions/cache@v4
        with:
          path: build/test-models
          key: models-${{ hashFiles('tests/**/*standins.py', 'tests/companions.py', 'tests/real_models.py', 'engine/models/convert/*', 'engine/runtimes/*/export/*', 'vendor/*/pin.toml') }}
      - run: make check
      - run: make test
