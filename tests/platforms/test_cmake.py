"""Which backends CMake turns on, and how, with made-up SDKs. Nothing is compiled."""

import os
import shutil
import subprocess

import pytest

from tests.standins import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


@pytest.mark.parametrize(
    ("system", "processor", "is_cross", "chosen"),
    [
        ("Linux", "x86_64", False, "OFF,,OFF"),
        ("Android", "x86_64", True, "OFF,,OFF"),
        ("Android", "aarch64", False, "OFF,,ON"),
        ("Android", "aarch64", True, "ON,android_aarch64,ON"),
        ("Linux", "aarch64", True, "ON,linux_aarch64,ON"),
    ],
)
def test_only_a_snapdragon_gets_its_sdk_and_its_kernels(
    tmp_path, system, processor, is_cross, chosen
):
    (script := tmp_path / "choose.cmake").write_text(f"""
        cmake_minimum_required(VERSION 3.21)
        set(ANDROID {system == "Android"})
        set(CMAKE_SYSTEM_PROCESSOR {processor})
        set(CMAKE_CROSSCOMPILING {is_cross})
        include("{ROOT}/cmake/backends.cmake")
        option(GGML_OPENCL_USE_ADRENO_KERNELS "As llama.cpp declares it" ON)
        message("${{GGML_HEXAGON}},${{PREBUILT_LIB_DIR}},${{GGML_OPENCL_USE_ADRENO_KERNELS}}")
    """)
    others = [f"-DGGML_{name}=OFF" for name in ("CUDA", "OPENCL", "VULKAN")]
    env = os.environ | {"HEXAGON_SDK_ROOT": str(tmp_path)}
    done = subprocess.run(["cmake", *others, "-P", script], env=env, capture_output=True, text=True)
    assert done.stderr.strip() == chosen
