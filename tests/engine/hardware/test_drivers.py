"""A made-up phone's vendor folder, with this machine's linker in the place of Android's."""

import ctypes
import os
import subprocess
import sys

import pytest

from keepwarm.engine.hardware import drivers, host
from keepwarm.engine.runtimes.llama.devices import LIBRARIES, driver_variables
from keepwarm.engine.types.settings import ModelSettings

PREFIX = "/data/data/com.termux/files/usr"
NEEDS = {
    "libbase.so": [],
    "libvmmem.so": ["libbase.so"],
    "vendor.qti.hardware.dsp@1.0.so": ["libvmmem.so"],
    "libcdsprpc.so": ["vendor.qti.hardware.dsp@1.0.so", "libvmmem.so", "libbase.so"],
}
AS_THE_BACKEND = """
import ctypes, pathlib, sys
from keepwarm.engine.hardware.drivers import load_vendors_driver
load_vendors_driver("hexagon", pathlib.Path(sys.argv[1]))
ctypes.CDLL("libcdsprpc.so")
print(open("/proc/self/maps").read())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an ELF linker")
def test_the_npus_driver_loads_with_what_it_needs_and_hides_nothing_of_the_systems(tmp_path):
    vendor, system, scratch = tmp_path / "vendor/lib64", tmp_path / "system", tmp_path / "tmp"
    for folder in vendor, system, scratch:
        folder.mkdir(parents=True)
    for name, needed in NEEDS.items():
        linking = [f"-Wl,-soname,{name},--no-as-needed", *needed, "-o", name]
        subprocess.run(["cc", "-shared", *linking, "-xc", os.devnull], cwd=vendor, check=True)
    (system / "libbase.so").write_bytes((vendor / "libbase.so").read_bytes())

    def load():
        env = os.environ | {"LD_LIBRARY_PATH": str(system), "TMPDIR": str(scratch)}
        command = [sys.executable, "-c", AS_THE_BACKEND, tmp_path]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    maps = load().stdout
    mapped = {word for word in maps.split() if word.startswith(str(tmp_path))}
    assert {path.rpartition("/")[2] for path in mapped} == set(NEEDS)
    assert {path for path in mapped if not path.startswith(str(scratch))} == {
        f"{system}/libbase.so"
    }
    assert list(scratch.iterdir()) == []

    (vendor / "libvmmem.so").unlink()
    assert load().stderr.splitlines()[-1].startswith("OSError: libcdsprpc.so")


def test_androids_linker_is_understood(tmp_path, monkeypatch):
    (vendor := tmp_path / "vendor/lib64").mkdir(parents=True)
    for name in "libOpenCL.so", "libgsl.so":
        (vendor / name).touch()
    loaded = []

    def dlopen(path):
        if path.endswith("libOpenCL.so") and not loaded:
            where = f"needed by {path} in namespace (default)"
            raise OSError(f'dlopen failed: library "libgsl.so" not found: {where}')
        loaded.append(path.rpartition("/")[2])

    monkeypatch.setattr(ctypes, "CDLL", dlopen)
    drivers.load_vendors_driver("opencl", tmp_path)
    assert loaded == ["libgsl.so", "libOpenCL.so"]


@pytest.mark.parametrize(
    ("backend", "mapped", "path", "step"),
    [
        ("vulkan", f"{PREFIX}/lib/libvulkan.so.1.4.360", "", "pkg install vulkan-loader-android"),
        ("vulkan", "/system/lib64/libvulkan.so", "", "Vulkan 1.2"),
        ("opencl", "", "", "Adreno"),
        ("hexagon", "", "/vendor/lib64:/system/lib64", "out of LD_LIBRARY_PATH"),
        ("hexagon", "", "", "8 Gen 2"),
    ],
)
def test_a_phone_is_told_what_is_missing(tmp_path, monkeypatch, backend, mapped, path, step):
    monkeypatch.setattr(host, "is_android", lambda *_: False)
    assert drivers.missing_step(backend, tmp_path) == ""
    monkeypatch.setattr(host, "is_android", lambda *_: True)
    monkeypatch.setenv("PREFIX", PREFIX)
    monkeypatch.setenv("LD_LIBRARY_PATH", path)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/maps").write_text(f"7a00-7b00 r-xp 00000000 fd:05 42 {mapped}\n")
    assert step in drivers.missing_step(backend, tmp_path)


def test_the_npu_finds_our_libraries_before_those_that_the_user_names(monkeypatch):
    for before in "/opt/qnn", f"{LIBRARIES};/opt/qnn":
        monkeypatch.setenv("ADSP_LIBRARY_PATH", before)
        assert driver_variables(ModelSettings())["ADSP_LIBRARY_PATH"] == f"{LIBRARIES};/opt/qnn"
