import shutil
import subprocess
from pathlib import Path

import pytest

from keepwarm.engine.hardware.libraries import backend_libraries, library_folder
from keepwarm.engine.supervisor.cpu_check import suitable_libraries
from tests.standins import ROOT


def build(source, library, *options):
    ggml = ROOT / "vendor/llama.cpp/ggml"
    command = ["c++", "-std=c++17", "-shared", "-fPIC", Path(__file__).with_name(source), *options]
    command += [f"-I{ggml}/include", f"-I{ggml}/src", f"-L{library_folder()}"]
    subprocess.run([*command, "-lggml-base", "-lggml", "-o", library], check=True)
    return library


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory):
    return build("mock_gpu.cpp", tmp_path_factory.mktemp("mock") / "libggml-mock.so")


@pytest.fixture(scope="session")
def mock_cpu(tmp_path_factory):
    library = tmp_path_factory.mktemp("mock") / "libggml-cpu-mock.so"
    return build("mock_cpu.cpp", library, f'-DREAL_LIBRARY="{suitable_libraries()[0]}"')


@pytest.fixture
def set_cpu_fault(mock_cpu, tmp_path, monkeypatch):
    """Adds the mock as the best CPU library, and returns a function that sets its faults."""
    monkeypatch.setenv("GGML_BACKEND_PATH", str(mock_cpu))
    monkeypatch.setenv("MOCK_CPU_FAULT", str(tmp_path / "cpu-fault"))
    return (tmp_path / "cpu-fault").write_text


@pytest.fixture
def set_fault(mock_library, tmp_path, monkeypatch):
    """Adds the mock GPU as a backend, and returns a function that sets its fault."""
    monkeypatch.setenv("GGML_BACKEND_PATH", str(mock_library))
    monkeypatch.setenv("MOCK_GPU_FAULT", str(tmp_path / "fault"))
    return (tmp_path / "fault").write_text


@pytest.fixture
def pose(mock_library, set_fault, tmp_path, monkeypatch):
    """Returns a function that makes the mock GPU a real backend's device, as ggml reports it."""

    def as_device(backend, name, mebibytes):
        if backend in backend_libraries():
            pytest.skip(f"this build has the real {backend}")
        library = shutil.copy(mock_library, tmp_path / f"libggml-{backend}.so")
        monkeypatch.setenv("GGML_BACKEND_PATH", str(library))
        monkeypatch.setenv("MOCK_GPU_NAME", name)
        monkeypatch.setenv("MOCK_GPU_MIB", str(mebibytes))

    return as_device
