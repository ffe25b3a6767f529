"""The installer in Termux, with stand-ins for its commands and for pip. The server is real."""

import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.platforms.chatting import Chat, came_from_disk
from tests.platforms.machines import Termux
from tests.serving import Server, wait_until
from tests.standins import ROOT, standin

ABI = f"cp3{sys.version_info.minor}"
WHEEL = "keepwarm-1.0-py3-none-android_24_arm64_v8a.whl"
CORE = f"pydantic_core-2.0-{ABI}-{ABI}-android_24_arm64_v8a.whl"
YAML = "pyyaml-6.0-py3-none-any.whl"
FOR_OTHERS = [
    "keepwarm-1.0-py3-none-manylinux_2_28_aarch64.whl",
    "keepwarm-1.0-py3-none-android_24_x86_64.whl",
    CORE.replace(ABI, "cp310"),
]
COMPILERS = {"clang", "rust", "cmake", "ninja"}


@pytest.fixture
def termux(tmp_path):
    return Termux(tmp_path)


def test_with_a_releases_wheels_it_installs_no_compiler(termux):
    release = termux.release(*FOR_OTHERS, WHEEL, CORE, YAML)
    assert termux.install_piped("--release", release).returncode == 0
    assert termux.installed() == [WHEEL, CORE, YAML]
    assert termux.packages() > {"python-numpy", "python-pillow", "--no-install-recommends"}
    assert not termux.packages() & COMPILERS


def test_it_adds_the_loader_for_the_phones_gpu_unless_that_would_evict_another(termux):
    release = termux.release(WHEEL, CORE, YAML)
    termux.write("lib/libvulkan.so", "")
    assert termux.install("--release", release).returncode == 0
    assert "vulkan-loader-android" not in termux.packages()
    (termux.home / "lib/libvulkan.so").unlink()
    assert termux.install("--release", release).returncode == 0
    assert "vulkan-loader-android" in termux.packages()


def test_a_python_that_the_release_does_not_know_compiles_only_pydantic_core(termux):
    assert termux.install("--release", termux.release(*FOR_OTHERS, WHEEL, YAML)).returncode == 0
    assert termux.installed() == [WHEEL, YAML]
    assert termux.packages() & COMPILERS == {"clang", "rust"}


def test_a_dependency_that_does_not_match_its_hash_stops_it(termux):
    release = termux.release(WHEEL, CORE)
    (release / CORE).write_text("something else")
    assert f"{CORE} does not match" in termux.install("--release", release).stderr
    assert termux.calls("pip") == []
    assert not termux.holds_wake_lock()


def test_with_no_release_it_compiles_a_command_and_can_be_run_again(termux):
    termux.env["CMAKE_ARGS"] = "-DGGML_RPC=OFF"
    for _ in range(2):
        assert "--service" in termux.install().stdout
        assert termux.run("keepwarm", "--version").stdout.startswith("keepwarm")
    order = ["termux-wake-lock", *["pkg"] * 3, "python", "pkg", "pkg", "pip", "termux-wake-unlock"]
    assert [call.split()[0] for call in termux.calls()] == order * 2
    assert termux.installed() == ["checkout"]
    assert termux.packages() > COMPILERS
    first, second = termux.calls("python -m venv")
    assert "--system-site-packages" in first  # for Termux's numpy
    assert "--clear" not in second
    environment = set((termux.home / "environment").read_text().splitlines())
    assert {
        "ANDROID_API_LEVEL=24",
        "CMAKE_ARGS=-DKEEPWARM_PORTABLE=ON -DGGML_RPC=OFF",
    } < environment
    assert not termux.service.exists()


def test_a_failed_build_leaves_no_command_no_service_and_no_wake_lock(termux):
    termux.write("fakes/pip", "exit 3")
    assert termux.install("--service").returncode == 3
    assert not (termux.home / "bin/keepwarm").is_symlink()
    assert not termux.service.exists()
    assert not termux.holds_wake_lock()


def test_it_refuses_a_wrong_flag_or_device_before_it_changes_anything(termux):
    def refusal(*flags):
        done = termux.install(*flags)
        assert (done.returncode, termux.calls()) == (1, [])
        return done.stderr

    assert "Usage" in refusal("--services")
    termux.write("bin/uname", "echo armv8l")
    assert "64-bit" in refusal()


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cmake"), reason="needs CMake and an ELF linker"
)
def test_libraries_that_are_cross_built_for_android_keep_their_runpath(tmp_path):
    (tmp_path / "empty.c").touch()
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.21)
        project(empty C)
        set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
        set(CMAKE_INSTALL_RPATH $ORIGIN)
        include("{ROOT}/cmake/android.cmake")
        add_library(empty MODULE empty.c)
    """)
    as_cibuildwheel = ["-DCMAKE_SYSTEM_NAME=Android", "-DCMAKE_SYSTEM_VERSION=1"]
    subprocess.run(["cmake", ".", *as_cibuildwheel], cwd=tmp_path, check=True)
    subprocess.run(["cmake", "--build", "."], cwd=tmp_path, check=True)
    assert b"$ORIGIN" in (tmp_path / "libempty.so").read_bytes()


@pytest.fixture
def runit(termux):
    with termux.runit():
        yield


@pytest.mark.usefixtures("runit")
def test_the_service_outlives_a_kill_and_an_update_and_holds_the_wake_lock(termux, tmp_path):
    server, chat = Server([], tmp_path, tmp_path / "state"), Chat()  # for its port and client
    (models := tmp_path / ".local/share/keepwarm/models").mkdir(parents=True)
    (models / "tiny.gguf").symlink_to(standin("tiny-dense"))
    (config := tmp_path / ".config/keepwarm/config.toml").parent.mkdir(parents=True)
    config.write_text(f"port = {httpx.URL(server.url).port}\nthreads = 1")

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{server.url}/health", trust_env=False)

    assert termux.install("--service").returncode == 0
    wait_until(answers)
    chat.turn(server)
    for interrupt in (lambda process: process.kill(), lambda _: termux.install()):
        interrupt(process := termux.server_process())
        process.wait(60)
        wait_until(answers)
        assert came_from_disk(chat.turn(server))
    assert termux.calls("termux-wake-unlock") == []
    wait_until(lambda: "POST /v1/chat/completions 200" in (tmp_path / "log/current").read_text())

    assert termux.run("sv", "-w", "60", "down", termux.service).returncode == 0
    wait_until(lambda: not termux.holds_wake_lock())
    termux.run("sv", "up", termux.service)
    wait_until(termux.holds_wake_lock)
