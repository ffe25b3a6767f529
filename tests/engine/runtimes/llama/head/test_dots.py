import shutil
import subprocess
from pathlib import Path

import pytest

from tests.standins import ROOT

ARM = ["aarch64-linux-gnu-g++", "-static", "-march=armv8.2-a+dotprod"]


@pytest.mark.parametrize(
    ("compiler", "emulator"),
    [(["c++", "-march=native"], []), (ARM, ["qemu-aarch64", "-cpu", "cortex-a76"])],
    ids=["this CPU", "Arm"],
)
def test_the_vector_code_is_exact(tmp_path, compiler, emulator):
    if not all(map(shutil.which, [compiler[0], *emulator[:1]])):
        pytest.skip("needs g++-aarch64-linux-gnu and qemu-user")
    source, program = Path(__file__).with_name("dots.cpp"), tmp_path / "dots"
    flags = ["-O2", "-std=c++17", "-I", ROOT / "engine/runtimes/llama/kernels"]
    subprocess.run([*compiler, *flags, source, "-o", program], check=True)
    assert subprocess.run([*emulator, program]).returncode == 0
