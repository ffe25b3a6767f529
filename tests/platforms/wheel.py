"""Checks of an installed portable wheel. The release workflow shows how to run them."""

import platform
import re
import subprocess
from importlib.metadata import distribution

import httpx
import pytest

from keepwarm.engine.hardware.libraries import backend_libraries, library_folder
from tests.serving import serve
from tests.standins import ROOT, standin

FILES = {str(file) for file in distribution("keepwarm").files if file.suffix != ".pyc"}
NATIVE = "keepwarm/engine/runtimes/llama/_native/"
X86_VARIANTS = {"x64", "sse42", "haswell", "alderlake", "cascadelake", "sapphirerapids"}
ARM_VARIANTS = {"armv8", "dotprod", "i8mm"}


def tracked(*paths):
    return subprocess.check_output(["git", "ls-files", *paths], cwd=ROOT, text=True).splitlines()


def test_it_holds_the_package_without_its_c_sources_and_the_alias():
    names = [*tracked("engine", "server"), "__init__.py", "__main__.py", "py.typed"]
    sources = re.compile(r"\.(c|cpp|h|cmake|txt)$")
    wanted = {"engine.py", *(f"keepwarm/{name}" for name in names if not sources.search(name))}
    elsewhere = (NATIVE, "keepwarm-", "../")  # the metadata, and the command
    assert {name for name in FILES if not name.startswith(elsewhere)} == wanted


def test_it_holds_the_licences():
    licences = {name.partition("/licenses/")[2] for name in FILES}
    assert licences >= {"LICENSE", "NOTICE", "llama.cpp/LICENSE", "llama-cpp-python/LICENSE.md"}


def test_it_holds_every_cpu_variant():
    variants = {path.stem.removeprefix("libggml-cpu-") for path in backend_libraries()["cpu"]}
    assert variants == (X86_VARIANTS if platform.machine() == "x86_64" else ARM_VARIANTS)


def test_it_holds_the_library_for_images_and_audio():
    assert [name for name in FILES if name.startswith(f"{NATIVE}lib/libmtmd.")]


@pytest.mark.skipif(platform.system() != "Linux", reason="macOS has Metal")
def test_it_holds_the_vulkan_backend_and_leaves_the_loader_to_the_driver():
    assert "vulkan" in backend_libraries()
    assert not [name for name in FILES if "libvulkan" in name]


def test_the_rpc_server_runs():
    done = subprocess.run([library_folder() / "ggml-rpc-server", "--help"], capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def server():
    with serve(standin("tiny-dense"), args=["--threads", "1", "--context", "512"]) as running:
        yield running


def test_it_serves_the_page(server):
    assert "<html" in httpx.get(server.url).text


def test_a_chat_resumes_after_a_kill(server):
    def usage():
        messages = [{"role": "user", "content": "Tell me of foxes. " * 20}]
        create = server.client.chat.completions.create
        return create(model="tiny-dense", messages=messages, max_tokens=4).usage

    cold = usage()
    server.kill()
    server.start()
    assert usage().prompt_tokens_details.cached_tokens == cold.prompt_tokens - 1
