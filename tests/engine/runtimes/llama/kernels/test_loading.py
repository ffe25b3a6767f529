"""Every CPU variant is opened to ask whether it suits the processor, so opening must be safe."""

import platform
import re
import subprocess

import pytest

from keepwarm.engine.hardware.libraries import backend_libraries

C_RUNTIME_ONLY = 8  # bytes: one pointer


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="other C runtimes have more initialisers of their own",
)
@pytest.mark.parametrize("library", backend_libraries()["cpu"], ids=lambda path: path.stem)
def test_a_cpu_library_runs_no_constructor_as_it_is_opened(library):
    section = subprocess.check_output(["readelf", "--dynamic", library], text=True)
    (size,) = re.findall(r"INIT_ARRAYSZ\)\s+(\d+)", section)
    assert int(size) == C_RUNTIME_ONLY
