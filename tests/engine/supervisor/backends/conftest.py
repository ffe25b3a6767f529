import subprocess
from pathlib import Path

import pytest

from keepwarm.engine.hardware.libraries import library_folder
from tests.standins import ROOT


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory):
    library, ggml = (
        tmp_path_factory.mktemp("mock") / "libggml-mock.so",
        ROOT / "vendor/llama.cpp/ggml",
    )
    command = ["c++", "-std=c++17", "-shared", "-fPIC", Path(__file__).with_name("mock_gpu.cpp")]
    command += [
        f"-I{ggml}/include",
        f"-I{ggml}/src",
        f"-L{library_folder()}",
        "-lggml-base",
        "-lggml",
    ]
    subprocess.run([*command, "-o", library], check=True)
    return library


@pytest.fixture
def set_fault(mock_library, tmp_path, monkeypatch):
    """Adds the mock GPU as a backend, and returns a function that sets its fault."""
    monkeypatch.setenv("GGML_BACKEND_PATH", str(mock_library))
    monkeypatch.setenv("MOCK_GPU_FAULT", str(tmp_path / "fault"))
    return (tmp_path / "fault").write_text
