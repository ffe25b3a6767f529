# Publishing a release attaches a wheel for each platform. Run by hand, this only builds and tests.
name: release

on:
  release:
    types: [published]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Build
        run: pipx run 'cibuildwheel==4.*' --output-dir dist
        env:
          # The wheel uses no Python ABI, so one serves every version.
          CIBW_BUILD: cp311-manylinux_* cp311-macosx_*
          CIBW_ARCHS: native
          CIBW_CONFIG_SETTINGS: cmake.define.KEEPWARM_PORTABLE=ON
          MACOSX_DEPLOYMENT_TARGET: "14.0"
      - name: Test
        run: |
          pip install --upgrade pip scikit-build-core patch-ng
          pip install dist/*.whl --group dev
          python vendor/fetch.py  # the stand-in models take their vocabularies from it
          pytest tests/platforms/wheel.py tests/platforms/test_package.py tests/engine/runtimes/llama/kernels
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*.whl

  attach:
    needs: wheel
    # A platform that fails holds back only its own wheel.
    if: ${{ !cancelled() && github.event_name == 'release' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: gh release upload --clobber "$GITHUB_REF_NAME" ./*.whl
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
