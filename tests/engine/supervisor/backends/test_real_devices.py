"""The mock GPU, with the name, type and memory that ggml reports for real devices."""

from dataclasses import replace

import pytest

from keepwarm import ModelSettings, Request, Settings
from keepwarm.engine.hardware import host
from keepwarm.engine.models.describe import describe
from keepwarm.engine.supervisor import gpus
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.tuning.diagnostics import diagnose_backend
from tests.standins import standin

GIB = 1 << 30
SAY = Request(prompt="river stone", max_tokens=3)
LAVAPIPE = "vulkan", "llvmpipe (LLVM 19.1.7, 256 bits)", 8192


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """For a model of so many GiB, on a machine with 8."""
    monkeypatch.setattr(host, "total_memory", lambda: 8 * GIB)
    tiny = describe((standin("tiny-dense"),))

    def make(size, lazy=0, **own):
        info = replace(tiny, size=size * GIB, lazy_size=lazy * GIB, trained_context=40960)
        return make_plan(info, Settings(state=tmp_path, defaults=ModelSettings(**own)), Choice())

    return make


@pytest.mark.parametrize(
    ("device", "fits"),
    [
        (("metal", "Apple M1", 5461), False),
        (("opencl", "Intel(R) Iris(R) Xe Graphics", 7168), False),
        (LAVAPIPE, False),
        (("vulkan", "NVIDIA GeForce RTX 3050", 6144), True),
    ],
)
def test_only_a_card_adds_to_the_machines_memory(pose, plan, device, fits):
    pose(*device)
    assert (plan(9).refusal is None) == fits
    assert (plan(2).memory == plan(2, backend="cpu").memory) != fits


@pytest.mark.parametrize(
    "device",
    [
        ("opencl", "QUALCOMM Adreno(TM) 830", 5556),
        ("vulkan", "Mali-G68 MC4", 7500),
        ("hexagon", "Hexagon", 0),
    ],
)
def test_a_phones_gpu_keeps_the_phones_limits(pose, plan, monkeypatch, device):
    monkeypatch.setattr(host, "is_android", lambda *_: True)
    pose(*device)
    load = plan(1, backend=device[0]).load
    assert (load.context, load.parallel) == (8192, 4)
    assert plan(6, lazy=2).refusal is None
    assert plan(6, lazy=2, backend=device[0]).refusal


@pytest.mark.parametrize("fault", ["absent", "driver", "silent"])
def test_a_failed_measurement_is_made_again_for_a_load(
    pose, set_fault, start_engine, monkeypatch, fault
):
    pose("cuda", "NVIDIA L4", 23034)
    set_fault(fault)
    engine = start_engine(standin("tiny-dense"), defaults={"backend": None})
    assert engine.model().parallel == 4
    set_fault("")
    monkeypatch.setattr(gpus, "RECENT", 0)
    assert engine.model().parallel == 4  # no driver is started for a listing
    engine.generate(SAY)
    assert (engine.model().backend, engine.model().parallel) == ("cuda", 32)


def test_doctor_takes_no_software_driver_for_a_gpu(pose):
    pose(*LAVAPIPE)
    assert diagnose_backend("vulkan", Settings()).devices[0].endswith("(software, not a GPU)")
    pose("opencl", "cpu-haswell-Intel(R) Core(TM) i7-8550U CPU @ 1.80GHz", 8192)
    assert "no device" in diagnose_backend("opencl", Settings()).unused_because
    pose("hexagon", "Hexagon", 0)
    assert diagnose_backend("hexagon", Settings()).devices == ["Hexagon"]
