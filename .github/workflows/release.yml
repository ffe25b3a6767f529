# Publishing a release attaches its wheels, its installer and their hashes, and pushes the images.
# Run by hand, this only builds and tests.
name: release

on:
  release:
    types: [published]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The model that each platform chats with.
  model:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: |
          pip install .
          python -m tests.standins . parrot-chat
      - uses: actions/upload-artifact@v4
        with:
          name: model
          path: parrot-chat.gguf

  wheel:
    needs: model
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # manylinux's own Vulkan headers are too old.
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - if: runner.os == 'Linux'
        run: scripts/release/vulkan-sdk.sh "$RUNNER_TEMP/vulkan"
      - name: Build
        run: pipx run 'cibuildwheel==4.*' --output-dir dist
        env:
          # The wheel uses no Python ABI, so one serves every version.
          CIBW_BUILD: cp311-manylinux_* cp311-macosx_*
          CIBW_ARCHS: native
          CIBW_CONFIG_SETTINGS: cmake.define.KEEPWARM_PORTABLE=ON
          # The build's container has this machine's files under /host.
          CIBW_ENVIRONMENT_LINUX: >-
            VULKAN_SDK=/host${{ runner.temp }}/vulkan
            CMAKE_PREFIX_PATH=$VULKAN_SDK
            CMAKE_ARGS=-DGGML_VULKAN=ON
          # The loader comes with the user's driver. Without one, keepwarm runs on the CPU.
          CIBW_REPAIR_WHEEL_COMMAND_LINUX: auditwheel repair --exclude libvulkan.so.1 -w {dest_dir} {wheel}
          MACOSX_DEPLOYMENT_TARGET: "14.0"
      - uses: actions/download-artifact@v5
        with:
          name: model
      - name: Install and chat
        run: |
          scripts/release/assemble.sh dist "$PWD/dist"
          scripts/release/check.sh dist parrot-chat.gguf
      - name: Test
        run: |
          pip install --upgrade pip scikit-build-core patch-ng
          pip install dist/*.whl --group dev
          python vendor/fetch.py
          pytest tests/platforms/wheel.py tests/platforms/test_package.py tests/engine/runtimes/llama/kernels
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: dist/*.whl

  android:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: arm64_v8a, target: aarch64-linux-android }
          - { arch: x86_64, target: x86_64-linux-android }
    runs-on: ubuntu-24.04 # the NDK has no build for Linux on Arm
    timeout-minutes: 150
    env:
      # Termux's Python. pydantic-core links against its libpython, so the two must be the same.
      CIBW_BUILD: cp314-android_*
      CIBW_ARCHS: ${{ matrix.arch }}
      ANDROID_API_LEVEL: "24" # Termux's pip takes none higher, whatever the phone has
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      # The NDK has no C++ headers for Vulkan.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/release/vulkan-sdk.sh "$RUNNER_TEMP/vulkan"
      - name: Build keepwarm
        run: |
          pip install 'cibuildwheel==4.*' scikit-build-core patch-ng
          python vendor/fetch.py  # here, since the build's own Python poses as Android's
          cibuildwheel --platform android --output-dir dist
        env:
          CIBW_CONFIG_SETTINGS: cmake.define.KEEPWARM_PORTABLE=ON
          # Only from level 28 does the NDK's stub of the loader have Vulkan 1.1's functions.
          CIBW_ENVIRONMENT: >-
            VULKAN_SDK=${{ runner.temp }}/vulkan
            STUBS=$ANDROID_NDK_LATEST_HOME/toolchains/llvm/prebuilt/linux-x86_64/sysroot/usr/lib/${{ matrix.target }}/28
            CMAKE_ARGS="-DGGML_VULKAN=ON -DVulkan_INCLUDE_DIR=$VULKAN_SDK/include -DVulkan_LIBRARY=$STUBS/libvulkan.so"
          CIBW_REPAIR_WHEEL_COMMAND: auditwheel repair --exclude libvulkan.so --ldpaths {ldpaths} -w {dest_dir} {wheel}
      - name: Build the dependencies
        run: scripts/release/android-dependencies.sh dist
      - uses: actions/upload-artifact@v4
        with:
          name: untested-${{ matrix.arch }}
          path: dist/*.whl

  # The backends for a Snapdragon's GPU and NPU, which the Arm wheel for Android then takes in.
  snapdragon:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Make room for the toolchain
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build in the image that llama.cpp's presets are for
        run: |
          docker run --rm --user "$(id -u):$(id -g)" --env HOME=/tmp --volume "$PWD:/checkout" --workdir /checkout \
            ghcr.io/snapdragon-toolchain/arm64-android:v0.8 scripts/release/snapdragon.sh snapdragon
      - uses: actions/upload-artifact@v4
        with:
          name: snapdragon
          path: snapdragon
          if-no-files-found: error

  termux:
    needs: [android, snapdragon, model]
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: arm64_v8a, runner: ubuntu-24.04-arm, tag: aarch64 }
          - { arch: x86_64, runner: ubuntu-24.04, tag: x86_64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: untested-${{ matrix.arch }}
          path: dist
      - uses: actions/download-artifact@v5
        with:
          name: model
      # If they failed to build, the wheel still has the CPU and Vulkan.
      - if: matrix.arch == 'arm64_v8a' && needs.snapdragon.result == 'success'
        id: snapdragon
        uses: actions/download-artifact@v5
        with:
          name: snapdragon
          path: snapdragon
      - name: Add the Snapdragon's backends
        if: steps.snapdragon.outcome == 'success'
        run: |
          pipx run wheel unpack --dest unpacked dist/keepwarm-*.whl
          cp snapdragon/*.so unpacked/*/keepwarm/engine/runtimes/llama/_native/lib
          rm dist/keepwarm-*.whl
          pipx run wheel pack --dest-dir dist unpacked/*
      # Android's C library calls personality(), which Docker's default profile refuses.
      - name: Install and chat in Termux's image
        run: |
          scripts/release/assemble.sh dist /checkout/dist
          docker run --rm --security-opt seccomp=unconfined --volume "$PWD:/checkout:ro" \
            termux/termux-docker:${{ matrix.tag }} \
            sh /checkout/scripts/release/check.sh /checkout/dist /checkout/parrot-chat.gguf
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-android-${{ matrix.arch }}
          path: dist/*.whl

  attach:
    needs: [wheel, termux]
    # A platform that fails holds back only its own wheels.
    if: ${{ !cancelled() && github.event_name == 'release' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: wheels-*
          path: artifacts
      - run: |
          mkdir dist
          # One at a time, since both Android jobs have PyYAML's.
          find artifacts -name '*.whl' -exec cp {} dist \;
          scripts/release/assemble.sh dist "$GITHUB_SERVER_URL/$GH_REPO/releases/download/$GITHUB_REF_NAME"
          gh release upload --clobber "$GITHUB_REF_NAME" dist/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

  image:
    needs: model
    strategy:
      fail-fast: false
      matrix:
        backend: [cpu, vulkan]
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        include:
          - backend: cuda
            runner: ubuntu-24.04
            # Each takes about half an hour. Later GPUs compile the last one's PTX.
            cmake: -DCMAKE_CUDA_ARCHITECTURES=75;80;86;89;90
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 330
    permissions:
      contents: read
      packages: write
    env:
      BACKEND: ${{ matrix.backend }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: model
          path: models
      - name: Make room for the CUDA toolkit
        if: matrix.backend == 'cuda'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build
        run: docker build --tag keepwarm --build-arg BACKEND --build-arg CMAKE_ARGS .
        env:
          CMAKE_ARGS: ${{ matrix.cmake }}
      - name: Chat
        shell: bash
        run: |
          docker run --rm --entrypoint python keepwarm -c 'import PIL.Image'
          docker run --rm --volume "$PWD/models:/models:ro" keepwarm chat parrot-chat "Tell me of foxes." | grep "A fox"
      - name: Push
        if: github.event_name == 'release'
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME-$BACKEND-$(dpkg --print-architecture)
          docker tag keepwarm "$image"
          docker push "$image"
        env:
          TOKEN: ${{ github.token }}

  # One name for each backend, whatever the processor.
  manifest:
    needs: image
    if: ${{ !cancelled() && github.event_name == 'release' }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { backend: cpu, archs: amd64 arm64, latest: latest }
          - { backend: vulkan, archs: amd64 arm64, latest: vulkan }
          - { backend: cuda, archs: amd64, latest: cuda }
    runs-on: ubuntu-24.04
    permissions:
      packages: write
    steps:
      - run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          name=ghcr.io/${GITHUB_REPOSITORY,,}
          image=$name:$GITHUB_REF_NAME-${{ matrix.backend }}
          words=(--tag "$image")
          [ "$PRERELEASE" = true ] || words+=(--tag "$name:${{ matrix.latest }}")
          for arch in $ARCHS; do words+=("$image-$arch"); done
          docker buildx imagetools create "${words[@]}"
        env:
          ARCHS: ${{ matrix.archs }}
          PRERELEASE: ${{ github.event.release.prerelease }}
          TOKEN: ${{ github.token }}
