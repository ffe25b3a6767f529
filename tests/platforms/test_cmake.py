"""Which backends CMake turns on, and how, with made-up SDKs. Nothing of llama.cpp is compiled."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.platforms.machines import Machine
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


def test_the_shader_generator_is_built_for_the_computer_that_builds_for_a_phone(tmp_path):
    (script := tmp_path / "choose.cmake").write_text(f"""
        set(ANDROID ON)
        set(CMAKE_CROSSCOMPILING ON)
        include("{ROOT}/cmake/android.cmake")
        message("$CACHE{{GGML_VULKAN_SHADERS_GEN_TOOLCHAIN}}")
    """)
    toolchain = subprocess.run(["cmake", "-P", script], capture_output=True, text=True).stderr
    generator = ROOT / "vendor/llama.cpp/ggml/src/ggml-vulkan/vulkan-shaders"
    for_phone = {"CC": "ndk-clang", "CXX": "ndk-clang++", "LDFLAGS": "-Wl,--only-in-lld"}
    command = ["cmake", "-S", generator, "-B", tmp_path, "--toolchain", toolchain.strip()]
    subprocess.run(command, env=os.environ | for_phone, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs an ELF linker")
def test_a_snapdragons_backend_has_a_cxx_runtime_of_its_own(tmp_path):
    machine = Machine(tmp_path)
    machine.write("bin/python3", 'mkdir -p "$3/bin" && cp bin/cmake "$3/bin/pip"')
    machine.write("bin/cmake", 'printf "%s\\n" "$@" >>"$HOME/words"')
    machine.env["ANDROID_NDK_ROOT"] = "ndk"
    machine.run("sh", ROOT / "scripts/release/snapdragon.sh", "out")
    words = dict(word.partition("=")[::2] for word in (tmp_path / "words").read_text().split("\n"))

    def link(name, kind, *libraries):
        (tmp_path / "a.cpp").write_text(f"int * {name}() {{ return new int; }}")
        flags = ["-shared", "-fPIC", "-static-libstdc++", words[f"-DCMAKE_{kind}_LINKER_FLAGS"]]
        command = ["c++", *flags, "a.cpp", *libraries, "-o", f"{name}.so"]
        subprocess.run(command, cwd=tmp_path, check=True)

    link("base", "SHARED")
    link("backend", "MODULE", "base.so")
    assert b" _Z" not in subprocess.check_output(["nm", "-Du", tmp_path / "backend.so"])
